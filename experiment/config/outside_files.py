"""Reads the files that an experiment names into it, so that its result needs no other file to be repeated."""

from functools import partial
from pathlib import Path

from trainbed.core.documents import Document
from trainbed.core.errors import KeyPath, SettingError, blamed_on
from trainbed.core.units import MICROSECOND
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.config.topology_files import read_topology_files
from trainbed.experiment.sections.topology import CrossDc
from trainbed.topologies.regions import SHIPPED, RoundTrips


def read_outside_files(experiment: Experiment, document: Document) -> None:
    read_topology_files(experiment, document)
    if isinstance(experiment.topology, CrossDc):
        _set_delays(experiment.topology, document)
    for index, job in enumerate(experiment.jobs):
        with blamed_on("jobs", index):
            job.read_files(partial(_locate, document, index))


def _locate(document: Document, index: int, path: str, key: KeyPath) -> Path:
    try:
        return document.locate(Path(path), ("jobs", index, *key))
    except SettingError as error:
        raise SettingError(key, error.message) from None  # as an entry's own errors are


def _set_delays(topology: CrossDc, document: Document) -> None:
    links = topology.wan_links()
    unset = [link for link in links if link.delay is None]
    if topology.regions:
        if not unset:
            raise SettingError(("topology", "regions"), "every WAN link has a `delay`. Remove those, or the regions.")
        key = "topology", "round_trips"
        file = document.locate(Path(topology.round_trips), key) if topology.round_trips else SHIPPED
        with blamed_on(*key):
            table = RoundTrips(file)
        with blamed_on("topology", "regions"):
            for link in unset:
                round_trip = table.between(*(table.find(topology.regions[site]) for site in link.between))
                link.delay = MICROSECOND * round(round_trip / 2 / MICROSECOND)
        topology.links = links
    topology.regions = topology.round_trips = None
