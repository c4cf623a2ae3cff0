"""What a sweep found, as Python gets it and as sweep.json holds it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainbed.core.findings import Finding
from trainbed.core.layout import PLOTS
from trainbed.studies.batch.result import BatchResult, Row
from trainbed.studies.batch.store import Store

SWEEP_RECORD, TABLE = "sweep.json", "sweep.csv"


@dataclass(frozen=True)
class SweepResult(BatchResult):
    folder: Path
    table: Path
    plots: list[Path]
    rows: list[Row]
    points: list[dict[str, Any]]  # each one's label, status, reason, folder and counted
    reused: int  # how many points were finished before this call
    varied: list[str]
    findings: list[Finding] = field(default_factory=list)

    @property
    def clock(self) -> str:
        return " and ".join(sorted(self.values("clock")))

    def values(self, column: str) -> tuple[Any, ...]:
        """Each once, in the table's order."""
        return tuple(dict.fromkeys(row[column] for row in self.rows))

    def by_setting(self) -> dict[tuple[str, ...], list[Row]]:
        """The seeds of each combination of the varied keys, scheme and job."""
        return grouped(self.rows, [*self.varied, "scheme", "job"])

    def moved_to(self, folder: Path) -> "SweepResult":
        plots = [folder / PLOTS / plot.name for plot in self.plots]
        points = [point | {"folder": str(Store(folder).relocated(point["folder"]))} for point in self.points]
        return replace(self, folder=folder, table=folder / TABLE, plots=plots, points=points)


def grouped(rows: Iterable[Row], columns: Sequence[str]) -> dict[tuple[str, ...], list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return groups


def bound_mark(rows: Sequence[Row]) -> str:
    """What goes before a figure of these runs."""
    return ">" if any(row["starved"] for row in rows) else ""
