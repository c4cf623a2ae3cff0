"""Refuses jobs whose programs would take minutes or gigabytes to compile, before any of them is compiled."""

from collections import Counter
from typing import NamedTuple

from trainbed.core.errors import SettingError
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.jobs.allreduce import AllReduceJob, GradientJob
from trainbed.experiment.jobs.collective import AllToAllJob
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.experiment.jobs.kinds import AnyJob, BackgroundJob
from trainbed.experiment.jobs.parameter_server import ParameterServerJob
from trainbed.experiment.jobs.pipeline.entry import PipelineJob
from trainbed.experiment.jobs.script import ReplayJob
from trainbed.workloads.sharding import fsdp_units
from trainbed.workloads.training import ddp_buckets


class Limit(NamedTuple):
    most: int
    what: str
    remedy: str


RANKS = Limit(100_000, "ranks", "Use fewer ranks or copies.")
STEPS = Limit(10_000_000, "steps an iteration", "Use fewer ranks, copies, microbatches or passes, or larger buckets.")
PAIRS = Limit(500_000, "pairs of ranks that exchange data", "Use fewer ranks or copies.")
PLACINGS = Limit(20_000_000, "hosts to place, times the topology's", "Use fewer, or list the jobs' `hosts`.")
GNN_JOBS = Limit(100, "jobs of kind gnn", "Use fewer: each is planned by a search.")


def check_job_limits(experiment: Experiment, hosts: int) -> None:
    """Call it once the jobs' files have been read."""
    totals = Counter[Limit]()
    for index, job in enumerate(experiment.jobs):
        amounts = {
            RANKS: job.size,
            STEPS: rough_steps(job),
            PAIRS: _pairs(job),
            PLACINGS: min((job.ranks or 0) // (job.ranks_per_host or 1), hosts) * hosts,
            GNN_JOBS: int(isinstance(job, GnnJob)),
        }
        for limit, amount in amounts.items():
            totals[limit] += amount * (job.count or 1)
            if totals[limit] > limit.most:
                problem = (
                    f"with it the jobs have about {totals[limit]:,} {limit.what}, and the limit is {limit.most:,}."
                )
                raise SettingError(("jobs", index), f"{problem} {limit.remedy}")


def rough_steps(job: AnyJob) -> int:
    """Of one iteration, over all its ranks."""
    if isinstance(job, PipelineJob):
        return 3 * job.passes + 2 * job.least_exchanges  # a pass has its receive and its send
    if isinstance(job, ParameterServerJob):
        return _buckets(job) * (2 * _pairs(job) + job.size)
    if isinstance(job, AllReduceJob):
        return job.size * ((job.accumulation or 1) + (3 if job.is_sharded else 2) * _buckets(job))
    if isinstance(job, ReplayJob):
        return job.mark_count
    return 2 * _pairs(job)


def _pairs(job: AnyJob) -> int:
    """Roughly, with each direction counted."""
    if isinstance(job, AllToAllJob | BackgroundJob):
        return job.size * (job.size - 1)
    if isinstance(job, ParameterServerJob):
        return 2 * job.servers * (job.size - job.servers)
    return 2 * job.size


def _buckets(job: GradientJob) -> int:
    """FSDP's units count twice: they are gathered for each pass."""
    try:
        step = job.training_step() if job.trains else None
    except SettingError:
        step = None  # compiling says what is wrong
    if step is None:
        return 1
    if isinstance(job, AllReduceJob) and job.is_fully_sharded:
        return 2 * len(fsdp_units(step, job.bucket))
    return len(ddp_buckets(step, job.bucket))
