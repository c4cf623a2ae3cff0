"""Writes the page of a comparison or a sweep."""

from pathlib import Path
from typing import TYPE_CHECKING

from trainbed.report.folder.manifest import added_to_result
from trainbed.report.writing import draft_page, never_failing, page_in, try_run_report

if TYPE_CHECKING:
    from trainbed.report.page import Report
    from trainbed.studies.compare.comparing import Comparison
    from trainbed.studies.sweep.sweeping import SweepResult


def try_batch_report(result: "Comparison | SweepResult") -> None:
    with never_failing(result.folder), added_to_result(result.folder) as drafts:
        draft_page(drafts, result.folder, batch_report(result))


def batch_report(result: "Comparison | SweepResult") -> "Report":
    """It links to the pages of its runs, so those that are missing are written first."""
    from trainbed.studies.batch.records import read_summary
    from trainbed.studies.compare.page import compare_report
    from trainbed.studies.sweep.page import sweep_report
    from trainbed.studies.sweep.sweeping import SweepResult

    for folder in (Path(point["folder"]) for point in result.points):
        if not page_in(folder) and (summary := read_summary(folder)):
            try_run_report(folder, summary)
    return sweep_report(result) if isinstance(result, SweepResult) else compare_report(result)
