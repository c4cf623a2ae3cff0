"""What the pages of a comparison and a sweep have in common."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainbed.core.wording import counted
from trainbed.report.page import Cell, Table
from trainbed.report.run_findings import texts
from trainbed.report.writing import page_in
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.result import BatchResult

Points = Sequence[Mapping[str, Any]]


def run_link(text: str, run_folder: Path, folder: Path, status: str) -> Cell:
    page = page_in(run_folder)
    return Cell(text, page.relative_to(folder).as_posix() if page else "", warns=status != "ok")


def runs_table(points: Points, folder: Path) -> Table:
    rows: list[list[Cell | str]] = []
    for point in points:
        link = run_link(point["label"] or "the run", Path(point["folder"]), folder, point["status"])
        rows.append([link, point["status"], "yes" if point["counted"] else "no", point["reason"] or ""])
    return Table(["Run", "Status", "Counted", "Reason"], rows)


def provenance(result: BatchResult, clock: str) -> str:
    text = f"Measured on packets, {clock} clock"
    return text if result.status == "ok" else f"{text} ({result.status})"


def headline(result: BatchResult, noun: str, text: str) -> str:
    return text if result.status == "ok" else f"This {noun} is marked {result.status}. {text}"


def alarms(result: BatchResult) -> list[str]:
    left_out = Counter(point["status"] for point in result.points if not point["counted"])
    counts = ", ".join(f"{count} {status}" for status, count in left_out.items())
    tally = [f"Of {counted(len(result.points), 'run')}, these are in no mean: {counts}."] if left_out else []
    return tally + [f"Do not trust these numbers: {text}" for text in texts(result.findings, "untrustworthy")]


def summaries(points: Points) -> list[dict[str, Any]]:
    return [summary for point in points if (summary := read_summary(Path(point["folder"])))]


def versions(runs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """All that were used, since Dask's workers may differ."""
    found: dict[str, set[str]] = {}
    for name, version in (item for summary in runs for item in summary.get("versions", {}).items() if item[1]):
        found.setdefault(name, set()).add(version)
    return {name: ", ".join(sorted(own)) for name, own in found.items()}
