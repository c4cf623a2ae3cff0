"""One comparison, from its request to the files of its folder."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainbed.core.findings import Finding
from trainbed.core.layout import DECISIONS, STEPS
from trainbed.core.progress import Progress, no_progress
from trainbed.core.tables import read_table
from trainbed.report.assumed_speed import ASSUMED, assumed_times
from trainbed.report.folder.format import RESULT_FORMAT
from trainbed.report.folder.manifest import new_result
from trainbed.report.job_figures import CUT_OFF, JobShape, Record, is_counted
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.point_findings import point_findings
from trainbed.studies.batch.records import describe_point, summary_so_far
from trainbed.studies.batch.result import OVERALL_STATUS, BatchResult
from trainbed.studies.batch.running import BatchOptions, run_points, unfinished
from trainbed.studies.batch.store import Store, open_store
from trainbed.studies.compare.analysis import Analysis, SeedRecords, analyse
from trainbed.studies.compare.cautions import cautions
from trainbed.studies.compare.design import Request, Trial, design, distinct_points
from trainbed.studies.compare.differences import differences
from trainbed.studies.compare.table import table_rows
from trainbed.studies.saved.batch_page import try_batch_report
from trainbed.studies.sweep.table import Row, write_table
from trainbed.system.whole_writes import json_text

if TYPE_CHECKING:
    from pandas import DataFrame

COMPARISON_RECORD, _TABLE, _PLOT = "compare.json", "compare.csv", "compare.png"


@dataclass(frozen=True)
class Comparison(Analysis, BatchResult):
    clock: str
    alone_scheme: str
    cautions: list[str]  # the texts of its own findings, without those that it takes over from its runs
    folder: Path
    record: Path
    table: Path
    plot: Path | None
    points: list[dict[str, Any]]  # each run's label, status, reason, folder and counted; jobs alone too
    reused: int  # how many of them were finished before this call
    jobs: list[str]
    scale: int | None = None  # older records do not say
    assumed_s: dict[str, float] = field(default_factory=dict)  # by job: the iteration time that a scheduler assumed
    findings: list[Finding] = field(default_factory=list)

    def frame(self) -> "DataFrame":
        """The rows of compare.csv."""
        from trainbed.report.frames import rows_frame

        return rows_frame(_rows(self))

    def moved_to(self, folder: Path) -> "Comparison":
        def moved(recorded: str) -> str:
            return str(Store(folder).relocated(recorded))

        schemes = {
            name: replace(own, runs={seed: replace(run, folder=moved(run.folder)) for seed, run in own.runs.items()})
            for name, own in self.schemes.items()
        }
        return replace(
            self,
            schemes=schemes,
            folder=folder,
            record=folder / COMPARISON_RECORD,
            table=folder / _TABLE,
            plot=folder / _PLOT if self.plot else None,
            points=[point | {"folder": moved(point["folder"])} for point in self.points],
        )

    def as_json(self) -> dict[str, Any]:
        plain = json.loads(json.dumps(asdict(self), default=str))
        return {"format": RESULT_FORMAT, "status": self.status, "statuses": self.statuses, **plain}


class ComparisonInterrupted(KeyboardInterrupt):
    """A comparison was stopped from outside. Its result holds the runs that had finished."""

    def __init__(self, result: Comparison) -> None:
        super().__init__("the comparison was interrupted")
        self.result = result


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
            raise ComparisonInterrupted(_report(trials, request, store, reused, with_plot=False)) from None
        progress("Working out the figures", None)
        return _report(trials, request, store, reused, with_plot=True)


def _report(trials: Mapping[int, Trial], request: Request, store: Store, reused: int, with_plot: bool) -> Comparison:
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
    with_plot = with_plot and any(scheme.figures["slowdown"] for scheme in analysis.schemes.values())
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
        table=store.path / _TABLE,
        plot=store.path / _PLOT if with_plot else None,
        points=described,
        reused=reused,
        jobs=list(dict.fromkeys(job for trial in trials.values() for job in trial.jobs)),
    )
    with new_result(store.path) as drafts:
        drafts.write(result.record, json_text(result.as_json()))
        write_table(drafts.of(result.table), _rows(result))
        if result.plot:
            from trainbed.studies.compare.plot import draw_plot

            draw_plot(result, drafts.of(result.plot))
    try_batch_report(result)
    return result


def _moved_flows(trials: Mapping[int, Trial], store: Store) -> set[str]:
    """The schemes that chose a path in any run."""
    return {
        scheme
        for trial in trials.values()
        for scheme, point in trial.together.items()
        if any(row["kind"] == "SetPath" for row in read_table(store.folder(point) / DECISIONS))
    }


def _rows(result: Comparison) -> list[Row]:
    rows = table_rows(result, result.jobs, result.clock, result.scale, result.folder)
    if result.assumed_s:
        rows = (row | {ASSUMED: result.assumed_s.get(row["job"])} for row in rows)
    status = result.status
    return [row | {OVERALL_STATUS: status} for row in rows]


def _read_record(point: Point, folder: Path, jobs: Mapping[str, JobShape]) -> Record:
    compute_s: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for row in read_table(folder / STEPS):
        if row["kind"] == "compute" and int(row["rank"]) not in jobs[row["job"]].cpu_ranks:
            compute_s[row["job"]][int(row["iteration"])] += float(row["end_s"]) - float(row["start_s"])
    return Record(summary_so_far(point, folder), str(folder), dict(compute_s))
