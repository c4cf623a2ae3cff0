"""What the results of a sweep and of a comparison have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainbed.core.findings import Finding, verdict
from trainbed.report.folder.manifest import added_to_result
from trainbed.report.writing import draft_page, never_failing, page_in, try_run_report
from trainbed.studies.batch.records import read_summary

if TYPE_CHECKING:
    from trainbed.report.page import Report

OVERALL_STATUS = "overall_status"  # the column for the whole result's, as `status` is that of the row's run
UNFINISHED = ("interrupted", "pending")


class BatchResult:
    """No dataclass: each result lists these among its own fields, in the order of its JSON."""

    folder: Path
    points: list[dict[str, Any]]
    findings: list[Finding]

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


def write_missing_run_pages(result: BatchResult) -> None:
    """The page of a sweep or a comparison links to them."""
    for folder in (Path(point["folder"]) for point in result.points):
        if not page_in(folder) and (summary := read_summary(folder)):
            try_run_report(folder, summary)


def try_batch_page(result: BatchResult, content: Callable[[], "Report"]) -> None:
    with never_failing(result.folder), added_to_result(result.folder) as drafts:
        write_missing_run_pages(result)
        draft_page(drafts, result.folder, content())


def overall_status(points: Iterable[Mapping[str, Any]], findings: Iterable[Finding]) -> str:
    statuses = {point["status"] for point in points}
    if statuses.intersection(UNFINISHED):
        return "interrupted"
    if "failed" in statuses:
        return "failed"
    return verdict(findings)["status"]
