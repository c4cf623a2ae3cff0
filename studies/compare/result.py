"""What a comparison found, as Python gets it and as compare.json holds it."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainbed.core.findings import Finding
from trainbed.report.assumed_speed import ASSUMED
from trainbed.report.folder.format import RESULT_FORMAT
from trainbed.studies.batch.result import OVERALL_STATUS, BatchResult
from trainbed.studies.batch.store import Store
from trainbed.studies.compare.analysis import Analysis
from trainbed.studies.compare.table import table_rows
from trainbed.studies.sweep.table import Row

if TYPE_CHECKING:
    from pandas import DataFrame

COMPARISON_RECORD, TABLE, PLOT = "compare.json", "compare.csv", "compare.png"


@dataclass(frozen=True)
class Comparison(Analysis, BatchResult):
    clock: str
    alone_scheme: str
    cautions: list[str]  # the texts of its own findings, without those that it takes over from its runs
    folder: Path
    record: Path
    table: Path
    plot: Path | None
    points: list[dict[str, Any]]  # each run's label, status, reason, folder and counted; jobs alone too
    reused: int  # how many of them were finished before this call
    jobs: list[str]
    scale: int | None = None  # older records do not say
    assumed_s: dict[str, float] = field(default_factory=dict)  # by job: the iteration time that a scheduler assumed
    findings: list[Finding] = field(default_factory=list)

    def frame(self) -> "DataFrame":
        """The rows of compare.csv."""
        from trainbed.report.frames import rows_frame

        return rows_frame(comparison_rows(self))

    def moved_to(self, folder: Path) -> "Comparison":
        def moved(recorded: str) -> str:
            return str(Store(folder).relocated(recorded))

        schemes = {
            name: replace(own, runs={seed: replace(run, folder=moved(run.folder)) for seed, run in own.runs.items()})
            for name, own in self.schemes.items()
        }
        return replace(
            self,
            schemes=schemes,
            folder=folder,
            record=folder / COMPARISON_RECORD,
            table=folder / TABLE,
            plot=folder / PLOT if self.plot else None,
            points=[point | {"folder": moved(point["folder"])} for point in self.points],
        )

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(asdict(self), default=str))
        return {"format": RESULT_FORMAT, "status": self.status, "statuses": self.statuses, **plain}


def comparison_rows(result: Comparison) -> list[Row]:
    rows = table_rows(result, result.jobs, result.clock, result.scale, result.folder)
    if result.assumed_s:
        rows = (row | {ASSUMED: result.assumed_s.get(row["job"])} for row in rows)
    status = result.status
    return [row | {OVERALL_STATUS: status} for row in rows]
