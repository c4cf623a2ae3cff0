"""What a sweep found, as Python gets it and as sweep.json holds it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainbed.core.findings import Finding
from trainbed.core.layout import PLOTS
from trainbed.studies.batch.result import BatchResult
from trainbed.studies.batch.store import Store
from trainbed.studies.sweep.table import Row

if TYPE_CHECKING:
    from pandas import DataFrame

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

    def frame(self) -> "DataFrame":
        """The rows of sweep.csv."""
        from trainbed.report.frames import rows_frame

        return rows_frame(self.rows)

    def moved_to(self, folder: Path) -> "SweepResult":
        plots = [folder / PLOTS / plot.name for plot in self.plots]
        points = [point | {"folder": str(Store(folder).relocated(point["folder"]))} for point in self.points]
        return replace(self, folder=folder, table=folder / TABLE, plots=plots, points=points)
