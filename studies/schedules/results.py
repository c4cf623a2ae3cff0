"""All that `cluster` or `broker` found, as its result folder needs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainbed.schedulers.cluster.jobs import Trace
from trainbed.schedulers.cluster.schedule import Outcome, Schedule


class Run(NamedTuple):
    schedule: Schedule
    budget: float | None = None  # shared by all jobs


@dataclass(frozen=True)
class Results:
    command: str
    trace_name: str
    trace: Trace
    runs: Sequence[Run]
    summary: Mapping[str, Any]  # what --json prints
    headings: Sequence[str]  # of the table that the command prints
    rows: Sequence[Sequence[str]]
    table_note: str
    notes: Sequence[str]
    on_time: Callable[[Outcome], bool] | None = None  # only where deadlines and dollars count

    @property
    def schedules(self) -> list[Schedule]:
        """Each policy's, at the first budget."""
        return [run.schedule for run in self.runs if run.budget == self.runs[0].budget]
