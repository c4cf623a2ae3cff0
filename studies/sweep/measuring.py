"""The runs of a sweep: the warm-up that a comparison of each setting would leave out, their rows, their cautions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.findings import Finding, untrustworthy, warning
from trainbed.report.folder.format import MEASURED, STARVED_JOB
from trainbed.report.job_figures import (
    MATERIAL_SHARE,
    Figures,
    JobShape,
    Record,
    Window,
    default_warmup,
    flow_figures,
    is_counted,
    iteration_figures,
    queue_totals,
    window,
)
from trainbed.studies.batch.point_findings import RunNames
from trainbed.studies.batch.result import Row
from trainbed.studies.sweep.expansion import GridPoint
from trainbed.studies.sweep.grid import Grid
from trainbed.studies.sweep.quantities import as_quantity

# Not a job with no iteration: without a run alone, nothing tells its starving from a `duration` that is too short.
EXCUSED = frozenset({STARVED_JOB})


@dataclass(frozen=True)
class MeasuredPoint:
    item: GridPoint
    record: Record
    warmup: Mapping[str, int]  # by job that iterates

    @property
    def counted(self) -> bool:
        return is_counted(self.record.summary, EXCUSED)

    def window(self, job: str) -> Window:
        return self._window(job, self.warmup.get(job, 0))

    def figures(self, job: str) -> Figures:
        return iteration_figures(self.window(job), self._window(job, 0))

    def _window(self, job: str, warmup: int) -> Window:
        if self.record.summary["status"] not in MEASURED or not self.record.times(job):
            return Window([], 0, starved=False)
        return window(self.record, job, self.item.jobs[job], warmup)


def measure_points(items: Sequence[GridPoint], records: Sequence[Record], warmup: int | None) -> list[MeasuredPoint]:
    """At one value of the varied keys, a job has the same warm-up under every scheme and seed."""
    runs: dict[tuple[str, ...], list[tuple[Record, JobShape]]] = defaultdict(list)  # by job and varied values
    for item, record in zip(items, records, strict=True):
        for name, job in item.jobs.items():
            if job.iterates:
                runs[name, *item.cell.values.values()].append((record, job))
    warmups = {key: default_warmup(key[0], own) if warmup is None else warmup for key, own in runs.items()}
    measured = []
    for item, record in zip(items, records, strict=True):
        own = {name: warmups[name, *item.cell.values.values()] for name, job in item.jobs.items() if job.iterates}
        measured.append(MeasuredPoint(item, record, own))
    return measured


def point_rows(grid: Grid, point: MeasuredPoint, folder: Path) -> Iterator[Row]:
    item, summary = point.item, point.record.summary
    for job in item.jobs:
        measurements = _measurements(point, job)
        yield {
            **_coordinates(grid, item),
            "scheme": item.scheme,
            "seed": item.point.seed,
            "status": summary["status"],
            "reason": " ".join(summary.get("reason", "").split()) or None,
            "counted": point.counted,
            "clock": item.point.clock,
            **({} if "scale" in grid.vary else {"scale": summary.get("scale")}),
            "job": job,
            # A run that was cut short has numbers too, but nobody should average them by accident.
            **(measurements if summary["status"] in MEASURED else dict.fromkeys(measurements)),
            "wall_s": summary["wall_s"],
            "folder": str(folder),
        }


def _coordinates(grid: Grid, point: GridPoint) -> Row:
    row: Row = {}
    for key, value in point.cell.values.items():
        row[key] = value
        if (quantity := as_quantity(tuple(grid.vary[key]))) and quantity.unit:
            row[f"{key} ({quantity.unit})"] = quantity.amounts[value]
    return row


def _measurements(point: MeasuredPoint, job: str) -> Row:
    summary, measured = point.record.summary, point.window(job)
    return {
        "warmup": point.warmup.get(job),
        "starved": measured.starved if measured.times else None,
        **point.figures(job),
        **flow_figures(point.record, job),
        "verified": summary["jobs"][job]["verified"],
        "test_accuracy": summary["jobs"][job].get("trained", {}).get("test_accuracy"),
        **queue_totals(summary),
        "retransmits": summary["retransmits"],
        "timeouts": summary["timeouts"],
    }


def cautions(measured: Sequence[MeasuredPoint], names: RunNames) -> list[Finding]:
    """What a reader must know before quoting the means."""
    labels: dict[Finding, list[str]] = defaultdict(list)
    for point in measured:
        for job in point.warmup:
            for finding in _on_job(point, job):
                labels[finding].append(point.item.point.label)
    return [names.added_to(finding, own) for finding, own in labels.items()]


def _on_job(point: MeasuredPoint, job: str) -> Iterator[Finding]:
    measured, figures = point.window(job), point.figures(job)
    steady, whole = figures["mean_iteration_s"], figures["mean_with_warmup_s"]
    if whole is None:
        return  # its run says why
    if steady is None or measured.unmeasured:
        text = f"job '{job}' did not get past its warm-up, so lower --warmup or let it run for longer"
        yield untrustworthy("only-warm-up", text, job)
        return
    if measured.starved:
        text = (
            f"`duration` ended with job '{job}' starved or still in warm-up. The unfinished iteration counts at its "
            "length so far, so times marked > are lower bounds. Raise `duration` to learn more."
        )
        yield warning(STARVED_JOB, text, job)
    if whole > (1 + MATERIAL_SHARE) * steady:
        text = f"The mean of job '{job}' is over {MATERIAL_SHARE:.0%} higher with its warm-up: see mean_with_warmup_s."
        yield warning("slow-warm-up", text, job)
    shape = point.item.jobs[job]
    warm_s = shape.start_s + sum(point.record.times(job)[: point.warmup[job]])
    if any(shape.start_s <= time < warm_s for time in shape.events_s):
        text = f"An event falls in the warm-up of job '{job}', so its times leave out any stall. Use --warmup 0."
        yield warning("unmeasured-event", text, job)
