"""Refuses jobs whose programs would take minutes or gigabytes to compile, before any of them is compiled."""

from collections import Counter
from typing import NamedTuple

from trainbed.core.errors import SettingError
from trainbed.experiment.config.schema import Experiment


class Limit(NamedTuple):
    most: int
    what: str
    remedy: str


RANKS = Limit(100_000, "ranks", "Use fewer ranks or copies.")
STEPS = Limit(10_000_000, "steps an iteration", "Use fewer ranks, copies, microbatches or passes, or larger buckets.")
PAIRS = Limit(500_000, "pairs of ranks that exchange data", "Use fewer ranks or copies.")
PLACINGS = Limit(20_000_000, "hosts to place, times the topology's", "Use fewer, or list the jobs' `hosts`.")
SEARCHES = Limit(100, "jobs of kind gnn", "Use fewer: each is planned by a search.")


def check_job_limits(experiment: Experiment, hosts: int) -> None:
    """Call it once the jobs' files have been read."""
    totals = Counter[Limit]()
    for index, job in enumerate(experiment.jobs):
        cost = job.cost()
        amounts = {
            RANKS: job.size,
            STEPS: cost.steps,
            PAIRS: cost.pairs,
            PLACINGS: min((job.ranks or 0) // (job.ranks_per_host or 1), hosts) * hosts,
            SEARCHES: cost.searches,
        }
        for limit, amount in amounts.items():
            totals[limit] += amount * (job.count or 1)
            if totals[limit] > limit.most:
                problem = (
                    f"with it the jobs have about {totals[limit]:,} {limit.what}, and the limit is {limit.most:,}."
                )
                raise SettingError(("jobs", index), f"{problem} {limit.remedy}")
