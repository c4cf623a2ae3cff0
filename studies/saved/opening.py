"""A result folder of any kind, opened again. Nothing in it is run."""

import json
import sys
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from trainbed.core.errors import InputError
from trainbed.core.findings import Finding
from trainbed.core.layout import CAPTIONS, EXPERIMENT, FIGURES, SUMMARY, TRACE
from trainbed.experiment.run.runner import Result
from trainbed.report.folder.choosing import holds_prediction, holds_schedules
from trainbed.report.folder.format import RESULT_FORMAT
from trainbed.report.folder.manifest import added_to_result
from trainbed.report.html.saved_secrets import holds_credentials
from trainbed.report.writing import draft_report, page_in, try_run_report
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.result import write_missing_run_pages
from trainbed.studies.compare.result import COMPARISON_RECORD, Comparison
from trainbed.studies.saved.older_batches import comparison_with_findings, sweep_with_findings
from trainbed.studies.sweep.result import SWEEP_RECORD, SweepResult
from trainbed.system.drafts import Drafts
from trainbed.system.whole_writes import require_own

_FIGURE_FORMATS = ("pdf", "svg")
_T = TypeVar("_T")


class _Job(BaseModel, extra="allow"):
    iteration_s: list[float]


class _Summary(BaseModel, extra="allow"):
    status: str
    jobs: dict[str, _Job]
    queues: list[dict[str, Any]]
    notes: list[str]
    findings: list[Finding] = []


def read_results(folder: str | Path) -> Result | Comparison | SweepResult:
    """What `run`, `compare` or `sweep` returned when it wrote this folder, which may have been moved since."""
    folder = Path(folder)
    if holds_prediction(folder):
        raise InputError(f"{folder} holds a prediction, and no measurement. Read its {SUMMARY} and tables directly.")
    if holds_schedules(folder):
        raise InputError(f"{folder} holds simulated schedules. For their figures, add --figures to their own command.")
    if (folder / SUMMARY).is_file():
        _, saved = _read(folder / SUMMARY, _Summary)
        return Result(folder, saved)
    if (folder / COMPARISON_RECORD).is_file():
        comparison, saved = _read(folder / COMPARISON_RECORD, Comparison)
        comparison = comparison.moved_to(folder)
        return comparison if "findings" in saved else comparison_with_findings(comparison)
    if (folder / SWEEP_RECORD).is_file():
        sweep, saved = _read(folder / SWEEP_RECORD, SweepResult)
        sweep = sweep.moved_to(folder)
        return sweep if "findings" in saved else sweep_with_findings(sweep)
    if (folder / "points").is_dir():
        raise InputError(f"{folder} holds a comparison or sweep that has not ended. Wait, or run its command again.")
    problem = f"it has no {SUMMARY}, {COMPARISON_RECORD} or {SWEEP_RECORD}" if folder.is_dir() else "it is no folder"
    raise InputError(f"cannot read results in {folder}: {problem}. Name a folder that run, compare or sweep wrote.")


def report(folder: str | Path, *, figures: str | None = None, trace: bool = False) -> list[Path]:
    """Write report.html again, as `trainbed report` does. `figures` is "pdf" or "svg". Returns the files written."""
    figures = figures and figures.lower()
    if figures not in (None, *_FIGURE_FORMATS):
        raise InputError(f"--figures {figures}: choose {' or '.join(_FIGURE_FORMATS)}.")
    result = read_results(folder)
    if trace and not isinstance(result, Result):
        raise InputError(f"--trace needs one run, and {folder} holds many. Name one of those in its points/.")
    require_own(result.folder / FIGURES / CAPTIONS)
    try:
        with added_to_result(result.folder) as drafts:
            written = _draft(drafts, result, figures, trace)
    except (KeyError, IndexError) as error:
        raise InputError(f"the files in {folder} disagree about {error}. Restore them as they were written.") from None
    if holds_credentials(result.folder):
        _clean_point_pages(result.folder)
        print(
            f"trainbed: the old {EXPERIMENT} files in {result.folder} still hold credentials, and so may the logs, "
            "profiles and tables there. Share only the pages, or replace those credentials.",
            file=sys.stderr,
        )
    return written


def _clean_point_pages(folder: Path) -> None:
    """Also those of points that the latest grid left out."""
    for point in folder.glob("points/*"):
        summary = read_summary(point)
        if summary and page_in(point) and holds_credentials(point):
            try_run_report(point, summary)


def _draft(
    drafts: Drafts, result: Result | Comparison | SweepResult, figures: str | None, with_trace: bool
) -> list[Path]:
    from trainbed.report.recording import Recording
    from trainbed.report.run_page.content import run_report
    from trainbed.report.trace import trace
    from trainbed.studies.compare.page import compare_report
    from trainbed.studies.sweep.page import sweep_report

    if not isinstance(result, Result):
        write_missing_run_pages(result)
        content = compare_report(result) if isinstance(result, Comparison) else sweep_report(result)
        return draft_report(drafts, result.folder, content, figures)
    run = Recording(result.folder, result.summary)
    written = draft_report(drafts, result.folder, run_report(run), figures)
    return [*written, drafts.write(result.folder / TRACE, trace(run))] if with_trace else written


def _read(path: Path, kind: type[_T]) -> tuple[_T, dict[str, Any]]:
    """As that kind, and as it was saved."""
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and data.get("format") != RESULT_FORMAT:
            raise InputError(f"{path} has format {data.get('format')}, and this Trainbed reads {RESULT_FORMAT}.")
        return TypeAdapter(kind).validate_python(data), data
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (OSError, ValueError) as error:
        problem = str(error)
    raise InputError(f"cannot read {path}: {problem}. Restore it, or run its command again.")
