"""The tidy table: a row for each job of each point."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

from trainbed.core.tables import TableWriter
from trainbed.experiment.summary import MEASURED, Summary
from trainbed.experiment.sweep.expansion import GridPoint
from trainbed.experiment.sweep.grid import Grid
from trainbed.experiment.sweep.quantities import as_quantity

Row = dict[str, Any]
_OF_FLOWS = {
    "flows": "count",
    "unfinished_flows": "unfinished",
    **{f"{name}_flow_s": f"{name}_s" for name in ("mean", "median", "p99")},
}


def point_rows(grid: Grid, point: GridPoint, summary: Summary, folder: Path) -> Iterator[Row]:
    for job in point.point.jobs:
        measurements = _measurements(summary, job)
        yield {
            **_coordinates(grid, point),
            "scheme": point.scheme,
            "seed": point.point.seed,
            "status": summary["status"],
            "reason": " ".join(summary.get("reason", "").split()) or None,
            "clock": point.point.clock,
            **({} if "scale" in grid.vary else {"scale": summary.get("scale")}),
            "job": job,
            # A run that was cut short has numbers too, but nobody should average them by accident.
            **(measurements if summary["status"] in MEASURED else dict.fromkeys(measurements)),
            "wall_s": summary["wall_s"],
            "folder": str(folder),
        }


def write_table(path: Path, rows: Sequence[Row]) -> None:
    draft = path.with_suffix(".new")
    TableWriter(draft, list(rows[0])).add(list(row.values()) for row in rows)
    draft.replace(path)


def _coordinates(grid: Grid, point: GridPoint) -> Row:
    row: Row = {}
    for key, value in point.cell.values.items():
        row[key] = value
        if (quantity := as_quantity(tuple(grid.vary[key]))) and quantity.unit:
            row[f"{key} ({quantity.unit})"] = quantity.amounts[value]
    return row


def _measurements(summary: Summary, job: str) -> Row:
    times = summary["jobs"][job]["iteration_s"]
    statistics: dict[str, Callable[[list[float]], float]] = {"mean": mean, "median": median, "min": min, "max": max}
    return {
        "iterations": len(times),
        **{f"{name}_iteration_s": round(of(times), 9) if times else None for name, of in statistics.items()},
        **{column: summary["jobs"][job].get("flows", {}).get(key) for column, key in _OF_FLOWS.items()},
        "verified": summary["jobs"][job]["verified"],
        "test_accuracy": summary["jobs"][job].get("trained", {}).get("test_accuracy"),
        **{counter: sum(queue[counter] for queue in summary["queues"]) for counter in ("marks", "drops")},
        "retransmits": summary["retransmits"],
        "timeouts": summary["timeouts"],
    }
