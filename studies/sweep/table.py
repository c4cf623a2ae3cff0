"""The tidy table: a row for each job of each point."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainbed.core.tables import TableWriter
from trainbed.report.folder.format import MEASURED
from trainbed.report.job_figures import flow_figures, queue_totals
from trainbed.studies.sweep.expansion import GridPoint
from trainbed.studies.sweep.grid import Grid
from trainbed.studies.sweep.measuring import MeasuredPoint
from trainbed.studies.sweep.quantities import as_quantity

Row = dict[str, Any]


def point_rows(grid: Grid, point: MeasuredPoint, folder: Path) -> Iterator[Row]:
    item, summary = point.item, point.record.summary
    for job in item.jobs:
        measurements = _measurements(point, job)
        yield {
            **_coordinates(grid, item),
            "scheme": item.scheme,
            "seed": item.point.seed,
            "status": summary["status"],
            "reason": " ".join(summary.get("reason", "").split()) or None,
            "counted": point.counted,
            "clock": item.point.clock,
            **({} if "scale" in grid.vary else {"scale": summary.get("scale")}),
            "job": job,
            # A run that was cut short has numbers too, but nobody should average them by accident.
            **(measurements if summary["status"] in MEASURED else dict.fromkeys(measurements)),
            "wall_s": summary["wall_s"],
            "folder": str(folder),
        }


def write_table(path: Path, rows: Sequence[Row]) -> None:
    TableWriter(path, list(rows[0])).add(list(row.values()) for row in rows)


def _coordinates(grid: Grid, point: GridPoint) -> Row:
    row: Row = {}
    for key, value in point.cell.values.items():
        row[key] = value
        if (quantity := as_quantity(tuple(grid.vary[key]))) and quantity.unit:
            row[f"{key} ({quantity.unit})"] = quantity.amounts[value]
    return row


def _measurements(point: MeasuredPoint, job: str) -> Row:
    summary, measured = point.record.summary, point.window(job)
    return {
        "warmup": point.warmup.get(job),
        "starved": measured.starved if measured.times else None,
        **point.figures(job),
        **flow_figures(point.record, job),
        "verified": summary["jobs"][job]["verified"],
        "test_accuracy": summary["jobs"][job].get("trained", {}).get("test_accuracy"),
        **queue_totals(summary),
        "retransmits": summary["retransmits"],
        "timeouts": summary["timeouts"],
    }
