"""What the pages of a comparison and a sweep have in common."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from trainbed.core.wording import counted
from trainbed.report.folder.settings import read_settings
from trainbed.report.page import Cell, Cells, Report, Table
from trainbed.report.writing import page_in
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.result import BatchResult

if TYPE_CHECKING:
    from trainbed.report.charts.plots import Plot

_MOST_PLOTS = 24


def batch_report(
    result: BatchResult, title: str, headline: str, facts: dict[str, str], tables: dict[str, Table], plots: list["Plot"]
) -> Report:
    """The first word of `title` says what it is."""
    if result.status != "ok":
        headline = f"This {title.split()[0].lower()} is marked {result.status}. {headline}"
    left_out = Counter(point["status"] for point in result.points if not point["counted"])
    counts = ", ".join(f"{count} {status}" for status, count in left_out.items())
    return Report(
        template="batch.html",
        title=title,
        headline=headline,
        source=f"Measured on packets, {facts['clock']} clock",
        status=result.status,
        shortfall=f"Of {counted(len(result.points), 'run')}, these are in no mean: {counts}." if counts else "",
        findings=result.findings,
        facts={"status": result.status} | facts | _versions(result),
        settings=read_settings(result.folder / result.rows[0]["folder"]),
        tables=tables | {"runs": _runs_table(result)},
        data={"charts": {"plots": plots[:_MOST_PLOTS]}},
        figures=plots,
    )


def run_link(text: str, run_folder: Path, folder: Path, status: str = "ok") -> Cell:
    page = page_in(run_folder)
    return Cell(text, page.relative_to(folder).as_posix() if page else "", warns=status != "ok")


def _runs_table(result: BatchResult) -> Table:
    rows: list[Cells] = []
    for point in result.points:
        link = run_link(point["label"] or "the run", Path(point["folder"]), result.folder, point["status"])
        rows.append([link, point["status"], "yes" if point["counted"] else "no", point["reason"] or ""])
    return Table(["Run", "Status", "Counted", "Reason"], rows)


def _versions(result: BatchResult) -> dict[str, str]:
    """All that were used, since Dask's workers may differ."""
    found: dict[str, set[str]] = {}
    for point in result.points:
        summary = read_summary(Path(point["folder"])) or {}
        for name, version in summary.get("versions", {}).items():
            if version:
                found.setdefault(name, set()).add(version)
    return {name: ", ".join(sorted(own)) for name, own in found.items()}
