"""What the pages of a comparison and a sweep have in common."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainbed.core.spelling import counted
from trainbed.experiment.batch.records import read_summary
from trainbed.experiment.report.page import Cell, Table
from trainbed.experiment.report.writing import page_in

_MOST_ALARMS = 5
_LONGEST_REASON = 300

Points = Sequence[Mapping[str, Any]]


def run_link(text: str, run_folder: Path, folder: Path, status: str) -> Cell:
    page = page_in(run_folder)
    return Cell(text, page.relative_to(folder).as_posix() if page else "", warns=status != "ok")


def runs_table(points: Points, folder: Path) -> Table:
    rows: list[list[Cell | str]] = [
        [run_link(p["label"] or "the run", Path(p["folder"]), folder, p["status"]), p["status"], _reason(p)]
        for p in points
    ]
    return Table(["Run", "Status", "Reason"], rows)


def alarms(points: Points) -> list[str]:
    bad = [point for point in points if point["status"] != "ok"]
    if not bad:
        return []
    counts = ", ".join(f"{count} {status}" for status, count in Counter(point["status"] for point in bad).items())
    reasons = dict.fromkeys(_reason(point) for point in bad if point["status"] != "pending")
    return [f"Of {counted(len(points), 'run')}: {counts}.", *list(reasons)[:_MOST_ALARMS]]


def summaries(points: Points) -> list[dict[str, Any]]:
    return [summary for point in points if (summary := read_summary(Path(point["folder"])))]


def versions(runs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """All that were used, since Dask's workers may differ."""
    found: dict[str, set[str]] = {}
    for name, version in (item for summary in runs for item in summary.get("versions", {}).items() if item[1]):
        found.setdefault(name, set()).add(version)
    return {name: ", ".join(sorted(own)) for name, own in found.items()}


def _reason(point: Mapping[str, Any]) -> str:
    reason = " ".join((point["reason"] or "").split())
    return reason[:_LONGEST_REASON] + "…" * (len(reason) > _LONGEST_REASON)
