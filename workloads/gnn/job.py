"""A compiled GNN job."""

from dataclasses import dataclass

from trainbed.workloads.gnn.tasks import GnnTraffic
from trainbed.workloads.program import Job


@dataclass(frozen=True, kw_only=True)
class PlacedGnn(Job):
    sizes: GnnTraffic
    rates: str  # the rule that paces its flows; "tcp" for none
