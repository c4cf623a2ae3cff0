"""What the results of a sweep and of a comparison have in common."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trainbed.core.findings import Finding, verdict
from trainbed.core.tables import TableWriter
from trainbed.report.folder.format import RESULT_FORMAT
from trainbed.report.folder.manifest import added_to_result
from trainbed.report.page import Report
from trainbed.report.writing import draft_report, never_failing, page_in, try_run_report
from trainbed.studies.batch.records import read_summary
from trainbed.system.drafts import Drafts
from trainbed.system.whole_writes import json_text

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]  # of the table: one job of one run

OVERALL_STATUS = "overall_status"  # the column for the whole result's, as `status` is that of the row's run
UNFINISHED = ("interrupted", "pending")


class BatchResult:
    """No dataclass: each result lists these among its own fields, in the order of its JSON."""

    folder: Path
    table: Path
    points: list[dict[str, Any]]
    findings: list[Finding]
    rows: list[Row]

    @property
    def status(self) -> str:
        """Of the whole: ok, untrustworthy, failed or interrupted."""
        return overall_status(self.points, self.findings)

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(point["status"] for point in self.points))

    @property
    def page(self) -> Path | None:
        """Its report.html, if it has one."""
        return page_in(self.folder)

    @property
    def warmup_note(self) -> str:
        counts = {row["warmup"] for row in self.rows if row["counted"] and row["warmup"] is not None}
        if not any(counts):
            return "Warm-up is included." if counts else ""
        noun = "iteration" if counts == {1} else "iterations"
        return f"Warm-up left out: {span(counts)} {noun} a job."

    def frame(self) -> "DataFrame":
        """The rows of its table."""
        from trainbed.report.frames import rows_frame

        return rows_frame(self.rows)

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(asdict(cast(Any, self)), default=str))
        return {"format": RESULT_FORMAT, "status": self.status, "statuses": self.statuses, **plain}

    def draft(self, drafts: Drafts, record: str) -> None:
        """Its table, and its JSON under that name."""
        TableWriter(drafts.of(self.table), list(self.rows[0])).add(list(row.values()) for row in self.rows)
        drafts.write(self.folder / record, json_text(self.as_json()))


def write_missing_run_pages(result: BatchResult) -> None:
    """The page of a sweep or a comparison links to them."""
    for folder in (Path(point["folder"]) for point in result.points):
        if not page_in(folder) and (summary := read_summary(folder)):
            try_run_report(folder, summary)


def try_batch_page(result: BatchResult, content: Callable[[], Report]) -> None:
    with never_failing(result.folder), added_to_result(result.folder) as drafts:
        write_missing_run_pages(result)
        draft_report(drafts, result.folder, content())


def overall_status(points: Iterable[Mapping[str, Any]], findings: Iterable[Finding]) -> str:
    statuses = {point["status"] for point in points}
    if statuses.intersection(UNFINISHED):
        return "interrupted"
    if "failed" in statuses:
        return "failed"
    return verdict(findings)["status"]


def span(counts: Collection[float]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
