"""A compiled GNN job."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainbed.workloads.gnn.tasks import GnnTraffic, Role
from trainbed.workloads.program import Job

if TYPE_CHECKING:  # a run that does not train need not load numpy for it
    from trainbed.workloads.gnn.training import Training


@dataclass(frozen=True, kw_only=True)
class PlacedGnn(Job):
    sizes: GnnTraffic
    rates: str  # the rule that paces its flows; "tcp" for none

    @property
    def cpu_ranks(self) -> frozenset[int]:
        return frozenset(rank for rank, role in enumerate(self.sizes.tasks.roles) if role is not Role.WORKER)


@dataclass(frozen=True, kw_only=True)
class TrainingGnn(PlacedGnn):
    """Its ranks really compute what they send. `sizes` has the batches of all its iterations."""

    training: "Training"


def rate_rules(jobs: Iterable[Job]) -> dict[str, str]:
    """By name, of the jobs that are paced."""
    return {job.name: job.rates for job in jobs if isinstance(job, PlacedGnn) and job.rates != "tcp" and job.crossings}
