"""A comparison's own findings: what a reader must know before quoting it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from trainbed.core.findings import Finding, untrustworthy, warning
from trainbed.report.folder.format import NO_ITERATION, STARVED_JOB
from trainbed.report.job_figures import MATERIAL_SHARE, JobShape, Record, is_counted, window
from trainbed.studies.batch.result import span
from trainbed.studies.compare.analysis import Analysis, SchemeResult, SeedRecords
from trainbed.studies.compare.measuring import measured_events, share_after_first_end, share_before_last_arrival

_FEW_SAMPLES = 100


class _Share(NamedTuple):
    share: float  # of a job's measured time, as the mean over seeds
    job: str
    scheme: str


def cautions(analysis: Analysis, records: Mapping[int, SeedRecords]) -> list[Finding]:
    return [
        *(finding for name, scheme in analysis.schemes.items() for finding in _on_scheme(name, scheme)),
        *_on_alone_runs(analysis, records),
        *_on_starved_alone(analysis, records),
        *_on_uneven_contention(analysis, records),
        *_on_events(analysis, records),
        *_on_samples(analysis),
    ]


def _some(noun: str, items: Iterable[object]) -> str:
    texts = [f"'{item}'" if isinstance(item, str) else str(item) for item in items]
    nouns = noun if len(texts) == 1 else f"{noun}s"
    return f"{nouns} {', '.join(texts)}"


def _on_scheme(name: str, scheme: SchemeResult) -> Iterator[Finding]:
    if missing := {seed: run.status for seed, run in scheme.runs.items() if not run.counted}:
        text = f"'{name}' has no result on {_some('seed', missing)} ({', '.join(dict.fromkeys(missing.values()))})."
        if len(missing) < len(scheme.runs):
            text += " Its means are of its other seeds, so judge it by the paired differences."
        yield warning("missing-seeds", text)
    for job in scheme.starved:
        yield from _on_starved_job(name, scheme, job)
    steady, whole = scheme.figures["slowdown"], scheme.figures["slowdown_with_warmup"]
    if steady and whole and whole.mean > (1 + MATERIAL_SHARE) * steady.mean:
        yield warning(
            "slow-warm-up",
            f"Under '{name}' the mean slowdown is {steady.mean:.2f}, but {whole.mean:.2f} with the warm-up. Look there "
            "for a job that stalled, and not only for a slow start.",
        )
    for job in scheme.jobs:
        if unfinished := sum(scheme.by_seed("unfinished_flows", job).values()):
            text = f"Under '{name}', {unfinished:.0f} flows of '{job}' did not finish, and are not in its flow times."
            yield warning("unfinished-flows", text, job)


def _on_starved_job(name: str, scheme: SchemeResult, job: str) -> Iterator[Finding]:
    unmeasured = [seed for seed, run in scheme.runs.items() if job in run.unmeasured]
    bounded = [seed for seed, run in scheme.runs.items() if job in run.starved and seed not in unmeasured]
    if bounded:
        yield warning(
            STARVED_JOB,
            f"Under '{name}', `duration` ended with job '{job}' starved or still in warm-up, on "
            f"{_some('seed', bounded)}. The unfinished iteration counts at its length so far, so times and slowdowns "
            "marked > are lower bounds. Raise `duration` to learn more.",
            job,
        )
    if unmeasured:
        yield untrustworthy(
            "only-warm-up",
            f"under '{name}', job '{job}' had only the warm-up's pace on {_some('seed', unmeasured)}, which is not "
            "even a bound, so raise `duration` or lower --warmup",
            job,
        )


def _on_alone_runs(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[Finding]:
    if lost := [seed for seed, on in records.items() if not all(is_counted(r.summary) for r in on.alone.values())]:
        text = f"A job's run alone has no result on {_some('seed', lost)}, so no scheme has a mean slowdown there."
        yield warning("missing-alone", text)
    for job, seeds in analysis.too_short.items():
        yield warning(
            "job-left-out",
            f"Left out for every scheme, for finishing no iteration after warm-up even alone: job '{job}', on "
            f"{_some('seed', seeds)}. Raise `duration`, or lower --warmup.",
            job,
        )
    left_out = {(job, seed) for job, seeds in analysis.too_short.items() for seed in seeds}
    if left_out and all((job, seed) in left_out for seed, on in records.items() for job in on.alone):
        yield untrustworthy(NO_ITERATION, "no job finished an iteration after warm-up even alone, so none is compared")


def _on_starved_alone(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[Finding]:
    for job, times in analysis.alone_s.items():
        timed = {seed: records[seed] for seed, time in times.items() if time is not None}
        warmup = analysis.warmup[job]
        if seeds := [seed for seed, on in timed.items() if window(on.alone[job], job, on.jobs[job], warmup).starved]:
            yield warning(
                "starved-alone",
                f"Job '{job}' starved even alone, on {_some('seed', seeds)}. Its time alone is only a lower bound, so "
                "its slowdowns are no bound at all.",
                job,
            )


def _on_uneven_contention(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[Finding]:
    if shares := _material_shares(share_after_first_end, analysis, records):
        largest = max(shares)
        yield warning(
            "uneven-ends",
            f"Jobs end at different times: under '{largest.scheme}', {largest.share:.0%} of the measured time of "
            f"'{largest.job}' comes after another job has ended.{_others(shares)} For steady contention, use "
            "`duration` in place of `iterations`.",
        )
    if shares := _material_shares(share_before_last_arrival, analysis, records):
        largest = max(shares)
        yield warning(
            "uneven-starts",
            f"Under '{largest.scheme}', {largest.share:.0%} of the measured time of '{largest.job}' comes before the "
            f"last job has arrived.{_others(shares)}",
        )
    if any(not job.iterates and job.deadline_s is None for on in records.values() for job in on.jobs.values()):
        text = "Background flows stop with the other jobs, so schemes are timed on different flows. Add a `duration`."
        yield warning("different-flows", text)


def _material_shares(
    share_of: Callable[[Record, Mapping[str, JobShape], str, int], float],
    analysis: Analysis,
    records: Mapping[int, SeedRecords],
) -> list[_Share]:
    shares = []
    for name, scheme in analysis.schemes.items():
        for job, warmup in analysis.warmup.items():
            trials = [records[seed] for seed, run in scheme.runs.items() if run.counted and job in records[seed].jobs]
            by_seed = [share_of(on.together[name], on.jobs, job, warmup) for on in trials]
            if by_seed and fmean(by_seed) > MATERIAL_SHARE:
                shares.append(_Share(fmean(by_seed), job, name))
    return shares


def _others(shares: list[_Share]) -> str:
    named = max(shares).job
    jobs = dict.fromkeys(share.job for share in shares if share.job != named)
    return f" So does over {MATERIAL_SHARE:.0%} of that of {_some('job', jobs)}." if jobs else ""


def _on_events(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[Finding]:
    """They come at fixed times, which runs of different pace reach in different iterations."""
    uneven: dict[str, None] = {}
    unmeasured = {time for on in records.values() for job in on.jobs.values() for time in job.events_s}
    for on in records.values():
        for job in (job for job in analysis.warmup if job in on.alone):
            runs = (run for run in (on.alone[job], *on.together.values()) if is_counted(run.summary))
            met = [measured_events(run, on.jobs[job], job, analysis.warmup[job]) for run in runs]
            unmeasured.difference_update(*met)
            if any(times != met[0] for times in met):
                uneven[job] = None
    if uneven:
        yield warning(
            "uneven-events",
            f"An event falls in the measured iterations of {_some('job', uneven)} in some runs, and in the warm-up or "
            "after the end in others, so slowdowns mix the fault with sharing. Use `duration`, and --warmup 0.",
        )
    if unmeasured:
        times = ", ".join(f"{1000 * time:g} ms" for time in sorted(unmeasured))
        yield warning(
            "unmeasured-event",
            f"No job is measured as the events at {times} happen, so the figures leave out any stall that they cause.",
        )


def _on_samples(analysis: Analysis) -> Iterator[Finding]:
    schemes = analysis.schemes.values()
    counts = [n for scheme in schemes for job in analysis.warmup for n in scheme.by_seed("iterations", job).values()]
    if counts and min(counts) < _FEW_SAMPLES:
        yield warning(
            "few-iterations",
            f"Measured iterations a job and run: {span(counts)}. "
            f"With under {_FEW_SAMPLES}, its p99 is just its longest.",
        )
    if len(analysis.seeds) == 1:
        text = "One seed gives no interval, and cannot tell a difference from noise. Use --repeats 5 or more."
        yield warning("one-seed", text)
    times = {name: scheme.by_seed("mean_iteration_s").values() for name, scheme in analysis.schemes.items()}
    if flat := [name for name, values in times.items() if len(values) > 1 and len(set(values)) == 1]:
        yield warning(
            "no-spread",
            f"Every seed gave the same time under {_some('scheme', flat)}. An interval of zero says only that the "
            "seed changes nothing here, not that the figure would survive a small change to the experiment.",
        )
