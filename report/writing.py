"""Writes a report's files. What makes them is imported on demand, as it is slow to load."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainbed.core.errors import TrainbedError
from trainbed.core.layout import FIGURES, PAGE
from trainbed.report.folder.format import Summary
from trainbed.report.folder.manifest import added_to_result
from trainbed.report.page import Report
from trainbed.system.drafts import Drafts


def page_in(folder: Path) -> Path | None:
    return folder / PAGE if (folder / PAGE).is_file() else None


def draft_report(drafts: Drafts, folder: Path, report: Report, figures: str | None = None) -> list[Path]:
    """Its page, and with "pdf" or "svg" its figures for a paper."""
    from trainbed.report.charts.files import draft_figures
    from trainbed.report.html.rendering import render
    from trainbed.report.html.saved_secrets import without_credentials

    report = without_credentials(report, folder)
    written = [drafts.write(folder / PAGE, render(report))]
    if figures:
        about = report.provenance, report.status, report.events
        written += draft_figures(drafts, report.figures, folder / FIGURES, figures, *about)
    return written


def try_run_report(folder: Path, summary: Summary) -> None:
    with never_failing(folder), added_to_result(folder) as drafts:
        from trainbed.report.recording import Recording
        from trainbed.report.run_page.content import run_report

        draft_report(drafts, folder, run_report(Recording(folder, summary)))


@contextmanager
def never_failing(folder: Path) -> Iterator[None]:
    """The measurement is safe by now, and nothing that goes wrong here may make it look failed."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, TrainbedError) else f"{folder / PAGE}: {error!r}"
        print(f"trainbed: the results are saved, but not their report. {cause}", file=sys.stderr)
        print("trainbed: `trainbed report DIR` tries again.", file=sys.stderr)
