"""What a reader must know before quoting a sweep's means."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from trainbed.core.findings import Finding, untrustworthy, warning
from trainbed.report.folder.format import STARVED_JOB
from trainbed.report.job_figures import MATERIAL_SHARE
from trainbed.studies.batch.point_findings import RunNames
from trainbed.studies.sweep.measuring import MeasuredPoint


def cautions(measured: Sequence[MeasuredPoint], names: RunNames) -> list[Finding]:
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
