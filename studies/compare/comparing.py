"""One comparison, from its request to the files of its folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainbed.core.errors import Interrupted
from trainbed.core.layout import DECISIONS, STEPS
from trainbed.core.progress import Progress, no_progress
from trainbed.core.tables import read_table
from trainbed.report.assumed_speed import assumed_times
from trainbed.report.folder.manifest import new_result
from trainbed.report.job_figures import CUT_OFF, JobShape, Record, is_counted
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.point_findings import point_findings
from trainbed.studies.batch.records import describe_point, summary_so_far
from trainbed.studies.batch.result import try_batch_page
from trainbed.studies.batch.running import BatchOptions, run_points, unfinished
from trainbed.studies.batch.store import Store, open_store
from trainbed.studies.compare.analysis import SeedRecords, analyse
from trainbed.studies.compare.cautions import cautions
from trainbed.studies.compare.design import Request, Trial, design, distinct_points
from trainbed.studies.compare.differences import differences
from trainbed.studies.compare.result import COMPARISON_RECORD, TABLE, Comparison


def run_comparison(
    file: Path,
    request: Request,
    folder: Path | None,
    options: BatchOptions,
    sets: Sequence[str] = (),
    clock: str | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    trials = design(file, request, sets, clock, progress)
    points = distinct_points(trials)
    with open_store(folder or Path("results", f"{file.stem}-compare"), f"a comparison of {file.name}") as store:
        reused = len(points) - len(unfinished(points, store, options))
        try:
            run_points(points, store, options, progress)
        except KeyboardInterrupt:
            raise Interrupted(_report(trials, request, store, reused, with_plot=False)) from None
        progress("Working out the figures", None)
        return _report(trials, request, store, reused, with_plot=True)


def _report(trials: Mapping[int, Trial], request: Request, store: Store, reused: int, with_plot: bool) -> Comparison:
    from trainbed.studies.compare.page import compare_report, draft_plot  # it loads numpy

    points = distinct_points(trials)
    read = {point.name: _read_record(point, store.folder(point), trials[point.seed].jobs) for point in points}
    records = {
        seed: SeedRecords(
            trial.jobs,
            {scheme: read[point.name] for scheme, point in trial.together.items()},
            {job: read[point.name] for job, point in trial.alone.items()},
        )
        for seed, trial in trials.items()
    }
    first = next(iter(trials.values()))
    analysis = analyse(records, request.warmup, first.references)
    summaries = [read[point.name].summary for point in points]
    described = [
        describe_point(point, summary, store.folder(point)) | {"counted": is_counted(summary)}
        for point, summary in zip(points, summaries, strict=True)
    ]
    together = {record.folder for on in records.values() for record in on.together.values()}
    own_findings = [*differences(first.first_plans, _moved_flows(trials, store)), *cautions(analysis, records)]
    result = Comparison(
        **vars(analysis),
        clock=points[0].clock,
        scale=points[0].scale,
        assumed_s={job: time for on in read.values() for job, time in assumed_times(on.summary["jobs"]).items()},
        alone_scheme=request.alone,
        cautions=[finding.text for finding in own_findings],
        findings=[*own_findings, *point_findings(described, summaries, CUT_OFF, together)],
        folder=store.path,
        record=store.path / COMPARISON_RECORD,
        table=store.path / TABLE,
        plot=None,
        points=described,
        reused=reused,
        jobs=list(dict.fromkeys(job for trial in trials.values() for job in trial.jobs)),
    )
    with new_result(store.path) as drafts:
        if with_plot:
            result = replace(result, plot=draft_plot(drafts, result))
        result.draft(drafts, COMPARISON_RECORD)
    try_batch_page(result, lambda: compare_report(result))
    return result


def _moved_flows(trials: Mapping[int, Trial], store: Store) -> set[str]:
    """The schemes that chose a path in any run."""
    return {
        scheme
        for trial in trials.values()
        for scheme, point in trial.together.items()
        if any(row["kind"] == "SetPath" for row in read_table(store.folder(point) / DECISIONS))
    }


def _read_record(point: Point, folder: Path, jobs: Mapping[str, JobShape]) -> Record:
    compute_s: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for row in read_table(folder / STEPS):
        if row["kind"] == "compute" and int(row["rank"]) not in jobs[row["job"]].cpu_ranks:
            compute_s[row["job"]][int(row["iteration"])] += float(row["end_s"]) - float(row["start_s"])
    return Record(summary_so_far(point, folder), str(folder), dict(compute_s))
