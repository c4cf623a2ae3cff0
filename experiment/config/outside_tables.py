"""Reads the tables that an experiment names into it, so that its result needs no other file to be repeated."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainbed.core.documents import Document
from trainbed.core.errors import InputError, KeyPath, SettingError
from trainbed.core.units import MICROSECOND
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.config.topology_files import read_topology_files
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.experiment.jobs.kinds import BackgroundJob
from trainbed.experiment.jobs.pipeline.entry import PipelineJob
from trainbed.experiment.jobs.script import ProfiledJob
from trainbed.experiment.jobs.training import ModelJob
from trainbed.experiment.sections.model_profile import read_model_profile
from trainbed.experiment.sections.topology import CrossDc
from trainbed.topologies.regions import SHIPPED, RoundTrips


def read_outside_tables(experiment: Experiment, document: Document) -> None:
    read_topology_files(experiment, document)
    if isinstance(experiment.topology, CrossDc):
        _set_delays(experiment.topology, document)
    for index, job in enumerate(experiment.jobs):
        if isinstance(job, ProfiledJob):
            job.read_files(document, ("jobs", index))
        if isinstance(job, GnnJob):
            job.graph.read_files(document, ("jobs", index, "graph"))
        if isinstance(job, BackgroundJob) and isinstance(job.size_cdf, str):
            own = "jobs", index, "size_cdf"
            with _blamed_on(own):
                job.read_sizes(document.locate(Path(job.size_cdf), own))
        if isinstance(job, ModelJob) and isinstance(job.profile, str):
            with _blamed_on(own := ("jobs", index, "profile")):
                job.profile = read_model_profile(document.locate(Path(job.profile), own))
        if isinstance(job, PipelineJob) and job.model and job.model.profile:
            with _blamed_on(key := ("jobs", index, "model", "profile")):
                job.model.read_profile(
                    document.locate(Path(job.model.profile), key), job.gpu or [], job.tensor_parallel
                )


def _set_delays(topology: CrossDc, document: Document) -> None:
    links = topology.wan_links()
    unset = [link for link in links if link.delay is None]
    if topology.regions:
        if not unset:
            raise SettingError(("topology", "regions"), "every WAN link has a `delay`. Remove those, or the regions.")
        with _blamed_on(key := ("topology", "round_trips")):
            table = RoundTrips(document.locate(Path(topology.round_trips), key) if topology.round_trips else SHIPPED)
        with _blamed_on(("topology", "regions")):
            for link in unset:
                round_trip = table.between(*(table.find(topology.regions[site]) for site in link.between))
                link.delay = MICROSECOND * round(round_trip / 2 / MICROSECOND)
        topology.links = links
    topology.regions = topology.round_trips = None


@contextmanager
def _blamed_on(key: KeyPath) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SettingError(key, str(error)) from None
