"""What a reader must know before quoting a comparison."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean

from trainbed.experiment.compare.analysis import Analysis, SchemeResult, SeedRecords
from trainbed.experiment.compare.measuring import (
    JobShape,
    Record,
    is_counted,
    measured_events,
    share_after_first_end,
    share_before_last_arrival,
)

_MOST_NAMED = 5
_MATERIAL_SHARE = 0.2
_FEW_SAMPLES = 100


def cautions(analysis: Analysis, records: Mapping[int, SeedRecords]) -> list[str]:
    return [
        *(line for name, scheme in analysis.schemes.items() for line in _on_scheme(name, scheme)),
        *_on_alone_runs(analysis, records),
        *_on_uneven_contention(analysis, records),
        *_on_events(analysis, records),
        *_on_samples(analysis),
    ]


def listed(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    more = f" and {len(texts) - _MOST_NAMED} more" if len(texts) > _MOST_NAMED else ""
    return ", ".join(texts[:_MOST_NAMED]) + more


def _some(noun: str, items: Iterable[object]) -> str:
    texts = [f"'{item}'" if isinstance(item, str) else item for item in items]
    return f"{noun}{'s' * (len(texts) != 1)} {listed(texts)}"


def _on_scheme(name: str, scheme: SchemeResult) -> Iterator[str]:
    if missing := {seed: run.status for seed, run in scheme.runs.items() if not run.counted}:
        rest = " Its means are of its other seeds, so judge it by the paired differences."
        yield (
            f"'{name}' has no result on {_some('seed', missing)} ({', '.join(dict.fromkeys(missing.values()))})."
            + rest * (len(missing) < len(scheme.runs))
        )
    if scheme.starved:
        seeds = [seed for seed, run in scheme.runs.items() if run.starved]
        yield (
            f"Under '{name}', `duration` ended with {_some('job', scheme.starved)} starved or still in warm-up, on "
            f"{_some('seed', seeds)}. The unfinished iteration counts at its length so far, so times and slowdowns "
            "marked > are lower bounds. Raise `duration` to learn more."
        )
    if unmeasured := dict.fromkeys(job for run in scheme.runs.values() for job in run.unmeasured):
        yield f"Under '{name}', {_some('job', unmeasured)} had only the warm-up's pace, which is not even a bound."
    steady, whole = scheme.figures["slowdown"], scheme.figures["slowdown_with_warmup"]
    if steady and whole and whole.mean > (1 + _MATERIAL_SHARE) * steady.mean:
        yield (
            f"Under '{name}' the mean slowdown is {steady.mean:.2f}, but {whole.mean:.2f} with the warm-up. Look there "
            "for a job that stalled, and not only for a slow start."
        )
    for job in scheme.jobs:
        if unfinished := sum(scheme.by_seed("unfinished_flows", job).values()):
            yield f"Under '{name}', {unfinished:.0f} flows of '{job}' did not finish, and are not in its flow times."


def _on_alone_runs(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[str]:
    if lost := [seed for seed, on in records.items() if not all(is_counted(r, on.jobs) for r in on.alone.values())]:
        yield f"A job's run alone has no result on {_some('seed', lost)}, so no scheme has a mean slowdown there."
    if analysis.too_short:
        seeds = sorted({seed for seeds in analysis.too_short.values() for seed in seeds})
        yield (
            f"Left out for every scheme, for finishing no iteration after warm-up even alone: "
            f"{_some('job', analysis.too_short)}, on {_some('seed', seeds)}. Raise `duration`, or lower --warmup."
        )


def _on_uneven_contention(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[str]:
    share, job, name = _largest_share(share_after_first_end, analysis, records)
    if share > _MATERIAL_SHARE:
        yield (
            f"Jobs end at different times: under '{name}', {share:.0%} of the measured time of '{job}' "
            "comes after another job has ended. For steady contention, use `duration` in place of `iterations`."
        )
    share, job, name = _largest_share(share_before_last_arrival, analysis, records)
    if share > _MATERIAL_SHARE:
        yield f"Under '{name}', {share:.0%} of the measured time of '{job}' comes before the last job has arrived."
    if any(not job.iterates and job.deadline_s is None for on in records.values() for job in on.jobs.values()):
        yield "Background flows stop with the other jobs, so schemes are timed on different flows. Add a `duration`."


def _largest_share(
    share_of: Callable[[Record, Mapping[str, JobShape], str, int], float],
    analysis: Analysis,
    records: Mapping[int, SeedRecords],
) -> tuple[float, str, str]:
    """The mean over seeds, with the job and the scheme that have it."""
    shares = (
        (fmean(share_of(records[seed].together[name], records[seed].jobs, job, warmup) for seed in seeds), job, name)
        for name, scheme in analysis.schemes.items()
        for job, warmup in analysis.warmup.items()
        if (seeds := [seed for seed, run in scheme.runs.items() if run.counted and job in records[seed].jobs])
    )
    return max(shares, default=(0, "", ""))


def _on_events(analysis: Analysis, records: Mapping[int, SeedRecords]) -> Iterator[str]:
    """They come at fixed times, which runs of different pace reach in different iterations."""
    uneven: dict[str, None] = {}
    unmeasured = {time for on in records.values() for job in on.jobs.values() for time in job.events_s}
    for on in records.values():
        for job in (job for job in analysis.warmup if job in on.alone):
            runs = (run for run in (on.alone[job], *on.together.values()) if is_counted(run, on.jobs))
            met = [measured_events(run, on.jobs[job], job, analysis.warmup[job]) for run in runs]
            unmeasured.difference_update(*met)
            if any(times != met[0] for times in met):
                uneven[job] = None
    if uneven:
        yield (
            f"An event falls in the measured iterations of {_some('job', uneven)} in some runs, and in the warm-up or "
            "after the end in others, so slowdowns mix the fault with sharing. Use `duration`, and --warmup 0."
        )
    if unmeasured:
        times = listed(f"{1000 * time:g} ms" for time in sorted(unmeasured))
        yield f"No job is measured as the events at {times} happen, so the figures leave out any stall that they cause."


def _on_samples(analysis: Analysis) -> Iterator[str]:
    schemes = analysis.schemes.values()
    counts = [n for scheme in schemes for job in analysis.warmup for n in scheme.by_seed("iterations", job).values()]
    if counts and (fewest := min(counts)) < _FEW_SAMPLES:
        span = f"{fewest:.0f}" + f" to {max(counts):.0f}" * (max(counts) > fewest)
        yield f"Measured iterations a job and run: {span}. With under {_FEW_SAMPLES}, its p99 is just its longest."
    if len(analysis.seeds) == 1:
        yield "One seed gives no interval, and cannot tell a difference from noise. Use --repeats 5 or more."
    times = {name: scheme.by_seed("mean_iteration_s").values() for name, scheme in analysis.schemes.items()}
    if flat := [name for name, values in times.items() if len(values) > 1 and len(set(values)) == 1]:
        yield (
            f"Every seed gave the same time under {_some('scheme', flat)}. An interval of zero says only that the "
            "seed changes nothing here, not that the figure would survive a small change to the experiment."
        )
