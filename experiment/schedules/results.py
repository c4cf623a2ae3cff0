"""All that `cluster` or `broker` found, as its result folder needs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trainbed.schedulers.cluster.jobs import Trace
from trainbed.schedulers.cluster.schedule import Outcome, Schedule


class BudgetPoint(NamedTuple):
    policy: str
    budget: float
    on_time: int
    cost: float


@dataclass(frozen=True)
class Results:
    command: str
    trace_name: str
    trace: Trace
    schedules: Sequence[Schedule]
    summary: Mapping[str, Any]  # what --json prints
    headings: Sequence[str]  # of the table that the command prints
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    on_time: Callable[[Outcome], bool] | None = None  # only where deadlines count
    by_budget: Sequence[BudgetPoint] = field(default_factory=list)
