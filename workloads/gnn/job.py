"""A compiled GNN job."""

from collections.abc import Iterable
from dataclasses import dataclass

from trainbed.workloads.gnn.tasks import GnnTraffic
from trainbed.workloads.program import Job


@dataclass(frozen=True, kw_only=True)
class PlacedGnn(Job):
    sizes: GnnTraffic
    rates: str  # the rule that paces its flows; "tcp" for none


def rate_rules(jobs: Iterable[Job]) -> dict[str, str]:
    """By name, of the jobs that are paced."""
    return {job.name: job.rates for job in jobs if isinstance(job, PlacedGnn) and job.rates != "tcp" and job.crossings}
