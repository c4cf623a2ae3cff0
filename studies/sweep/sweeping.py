"""One sweep, from its grid to its table and plots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainbed.core.errors import Interrupted
from trainbed.core.progress import Progress, no_progress
from trainbed.report.folder.manifest import new_result
from trainbed.report.job_figures import Record
from trainbed.studies.batch.point_findings import RunNames, point_findings
from trainbed.studies.batch.records import describe_point, summary_so_far
from trainbed.studies.batch.result import OVERALL_STATUS, Row, overall_status, try_batch_page
from trainbed.studies.batch.running import BatchOptions, run_points, unfinished
from trainbed.studies.batch.store import Store, open_store
from trainbed.studies.sweep.expansion import GridPoint, check_warmup, expand
from trainbed.studies.sweep.grid import Grid
from trainbed.studies.sweep.measuring import EXCUSED, cautions, measure_points, point_rows
from trainbed.studies.sweep.result import SWEEP_RECORD, TABLE, SweepResult


def run_sweep(
    file: Path,
    grid: Grid,
    folder: Path | None,
    options: BatchOptions,
    sets: Sequence[str] = (),
    clock: str | None = None,
    progress: Progress = no_progress,
    warmup: int | None = None,
) -> SweepResult:
    grid_points = expand(file, grid, sets, clock, progress)
    for item in grid_points:
        check_warmup(item.jobs, warmup)
    points = [item.point for item in grid_points]
    # No time in the default name, so that the same command resumes.
    with open_store(folder or Path("results", f"{file.stem}-sweep"), f"a sweep of {file.name}") as store:
        reused = len(points) - len(unfinished(points, store, options))
        try:
            run_points(points, store, options, progress)
        except KeyboardInterrupt:
            raise Interrupted(_report(grid, grid_points, warmup, store, reused, with_plots=False)) from None
        except Exception:
            _report(grid, grid_points, warmup, store, reused, with_plots=False)
            raise
        progress("Drawing the plots", None)
        return _report(grid, grid_points, warmup, store, reused, with_plots=True)


def _report(
    grid: Grid, grid_points: Sequence[GridPoint], warmup: int | None, store: Store, reused: int, with_plots: bool
) -> SweepResult:
    from trainbed.studies.sweep.page import sweep_report  # these load numpy
    from trainbed.studies.sweep.plots import draft_sheets

    summaries = [summary_so_far(item.point, store.folder(item.point)) for item in grid_points]
    measured = measure_points(grid_points, [Record(summary) for summary in summaries], warmup)
    rows: list[Row] = []
    points = []
    for point in measured:
        folder = store.folder(point.item.point)
        rows += point_rows(grid, point, folder.relative_to(store.path))
        points.append(describe_point(point.item.point, point.record.summary, folder) | {"counted": point.counted})
    findings = [*cautions(measured, RunNames(points)), *point_findings(points, summaries, EXCUSED)]
    status = overall_status(points, findings)
    rows = [row | {OVERALL_STATUS: status} for row in rows]
    result = SweepResult(store.path, store.path / TABLE, [], rows, points, reused, list(grid.vary), findings)
    with new_result(store.path) as drafts:
        if with_plots and any(row["counted"] for row in rows):
            result = replace(result, plots=draft_sheets(drafts, result))
        result.draft(drafts, SWEEP_RECORD)
    try_batch_page(result, lambda: sweep_report(result))
    return result
