"""What the report of simulated schedules says."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np
import pandas

from trainbed.core import findings
from trainbed.core.wording import counted
from trainbed.report.charts.plots import Plot
from trainbed.report.charts.series import Array, Series, cdf, make_series
from trainbed.report.charts.style import RUN_TIME
from trainbed.report.page import Report, Table, figure
from trainbed.schedulers.cluster.schedule import Outcome
from trainbed.studies.schedules.results import Results
from trainbed.studies.schedules.timeline import Unit, gpu_timeline, unit_for

_POINTS = 600  # of a curve
_SHORTEST_S, _SHORTEST_WAIT_S = 1e-3, 1  # a logarithmic axis has no 0
_MOST_LOOKUP_ROWS = 40_000  # of a job under a policy


def schedules_report(results: Results) -> Report:
    schedules = results.schedules
    end_s = max((o.segments[-1].end_s for s in schedules for o in s.outcomes if o.segments), default=0) or 1.0
    gpus = [gpu_timeline(s, f"gpus-{s.policy}", f"GPUs under {s.policy}", end_s) for s in schedules]
    waiting = _waiting_jobs(results, end_s)
    plots, notes = _distributions(results), list(results.notes)
    if results.on_time:
        plots += _by_budget(results, results.on_time)
        if len({run.budget for run in results.runs} - {None}) < 2:
            plots.append(_by_spending(results, results.on_time))
    if len(schedules) < len(results.runs):
        notes.insert(0, "The headline and all figures but the one against budget are of the first budget given.")
    pools = schedules[0].pools
    facts = {"trace": results.trace_name, "format": results.trace.format, "jobs": f"{len(results.trace.jobs):,}"}
    facts |= {"GPUs": f"{sum(pool.gpus for pool in pools):,}", "trainbed": metadata.version("trainbed")}
    return Report(
        template="cluster.html",
        title=f"{counted(len(results.trace.jobs), 'job')} of {results.trace_name}",
        headline=_deadlines_met(results, results.on_time) if results.on_time else _mean_completion(results),
        source="Simulated, not measured",
        findings=[findings.note("simulation", text) for text in notes],
        facts=facts,
        tables={"main": Table(results.headings, results.rows, range(1, len(results.headings)), results.table_note)},
        data={
            "charts": {"plots": plots, "timelines": [waiting, *gpus]},
            "end": end_s / unit_for(end_s).seconds,
            "lookup": _lookup(results, end_s),
        },
        figures=[*plots, waiting, *gpus],
    )


def _mean_completion(results: Results) -> str:
    means = sorted((s.mean_jct_s, s.policy, len(s.refused)) for s in results.schedules if s.mean_jct_s is not None)
    if not means:
        return "In simulation, no job finished."
    unit = unit_for(means[0][0])
    parts = []
    for mean, policy, refused in means:
        part = f"{figure(mean / unit.seconds, 3)} {unit.name} under {policy}"
        parts.append(f"{part} ({refused:,} refused)" if refused else part)
    return f"In simulation, the mean completion time was {', '.join(parts)}."


def _deadlines_met(results: Results, on_time: Callable[[Outcome], bool]) -> str:
    parts = (f"{sum(map(on_time, s.outcomes)):,} under {s.policy} (${s.cost:,.0f})" for s in results.schedules)
    return f"In simulation, of {counted(len(results.trace.jobs), 'job')}, on time were {', '.join(parts)}."


def _distributions(results: Results) -> list[Plot]:
    def plot(name: str, title: str, measure: str, times_s: list[Array], note: str) -> Plot:
        every = np.concatenate(times_s)
        unit = unit_for(float(np.median(every)) if len(every) else 0)
        series = [
            cdf(schedule.policy, own / unit.seconds, colour, _POINTS, total=len(schedule.outcomes))
            for colour, (schedule, own) in enumerate(zip(results.schedules, times_s, strict=True))
            if len(own)
        ]
        note += " Refused jobs never end, so they keep a curve below 100 %."
        return Plot(name, title, f"{measure} ({unit.name}, log scale)", "jobs (%)", series, note, log_x=True)

    times = [np.maximum(schedule.jcts_s, _SHORTEST_S) for schedule in results.schedules]
    waits = [np.array([max(o.waited_s or 0, _SHORTEST_WAIT_S) for o in s.finished]) for s in results.schedules]
    on_waits = "A job's time without GPUs, preemptions included. Waits under a second are drawn at one second."
    return [
        plot("completion-times", "Completion times", "completion time", times, "From a job's arrival to its end."),
        plot("waits", "Waits", "wait", waits, on_waits),
    ]


def _waiting_jobs(results: Results, end_s: float) -> Plot:
    unit, series = unit_for(end_s), []
    for colour, schedule in enumerate(results.schedules):
        begins, ends = [], []
        for outcome in schedule.finished:
            begins += [outcome.job.arrival, *(segment.end_s for segment in outcome.segments[:-1])]
            ends += [segment.start_s for segment in outcome.segments]
        changes = pandas.Series([0, 0] + [1] * len(begins) + [-1] * len(ends), index=[0, end_s, *begins, *ends])
        waiting = changes.groupby(level=0).sum().cumsum()
        times = waiting.index.to_numpy() / unit.seconds
        series.append(make_series(schedule.policy, times, waiting.to_numpy(), "step", colour, 3 * _POINTS))
    note = "Jobs that have arrived and hold no GPU. Refused jobs are left out."
    return Plot("waiting", "Jobs waiting", f"time ({unit.name})", "jobs", series, note, zoom_group=RUN_TIME)


def _lookup(results: Results, end_s: float) -> dict[str, Any]:
    """For the page's script. A job's row is its GPUs, its arrival, and how it fared under each policy."""
    jcts_s = [jct for schedule in results.schedules for jct in schedule.jcts_s]
    of_times, of_lengths = unit_for(end_s), unit_for(float(np.median(jcts_s or [0])))
    units = {"Start": of_times, "Waited": of_lengths, "End": of_times, "Completion": of_lengths}
    refusals: dict[str, int] = {}  # each reason's number

    def fate(outcome: Outcome) -> list[float | None]:
        times_s = outcome.start_s, outcome.waited_s, outcome.end_s, outcome.jct_s
        refusal = [refusals.setdefault(outcome.refusal, len(refusals))] if outcome.refusal else []
        return [*map(_in_unit, times_s, units.values()), outcome.restarts, *refusal]

    by_job = list(zip(*(schedule.outcomes for schedule in results.schedules), strict=True))
    by_job.sort(key=lambda outcomes: max(outcome.waited_s or 0 for outcome in outcomes), reverse=True)
    kept = by_job[: _MOST_LOOKUP_ROWS // len(results.schedules)]
    rows = [[own[0].job.gpus, _in_unit(own[0].job.arrival, of_times), *map(fate, own)] for own in kept]
    note = "Click a job to zoom the figures below to its time in the cluster."
    if len(kept) < len(by_job):
        note += f" This page has the {len(kept):,} of {len(by_job):,} jobs that waited longest, and jobs.csv has all."
    times = [f"{name} {unit.name}" for name, unit in ({"Arrival": of_times} | units).items()]
    return {
        "headings": ["GPUs", *times, "Restarts"],
        "policies": [schedule.policy for schedule in results.schedules],
        "names": [own[0].job.name for own in kept],
        "rows": rows,
        "refusals": list(refusals),
        "note": note,
    }


def _in_unit(seconds: float | None, unit: Unit) -> float | None:
    return None if seconds is None else float(f"{seconds / unit.seconds:.6g}")


def _by_budget(results: Results, on_time: Callable[[Outcome], bool]) -> list[Plot]:
    series = []
    for colour, policy in enumerate(schedule.policy for schedule in results.schedules):
        own = ((budget, schedule) for schedule, budget in results.runs if schedule.policy == policy)
        if points := sorted((budget, sum(map(on_time, s.outcomes))) for budget, s in own if budget is not None):
            series.append(Series(policy, [x for x, _ in points], [met for _, met in points], "marked", colour))
    note = "Each point is a simulation of the whole trace, with that budget shared by all jobs."
    if any(run.budget is None for run in results.runs):
        note += " Runs with no limit are only in the table."
    if all(len(own.x) == 1 for own in series):
        note += " For a curve, give several, as in --budget 500,1000,2000."
    labels = "shared budget (dollars)", "jobs on time"
    return [Plot("deadlines-by-budget", "Deadlines met against budget", *labels, series, note)] if series else []


def _by_spending(results: Results, on_time: Callable[[Outcome], bool]) -> Plot:
    series = []
    for colour, schedule in enumerate(results.schedules):
        spent, met = np.cumsum([(0, 0), *((o.cost, on_time(o)) for o in schedule.outcomes)], axis=0).T
        series.append(make_series(schedule.policy, spent, met, "step", colour, _POINTS))
    note = "Jobs are added up in order of arrival. A policy that is given a smaller budget decides otherwise: to "
    note += "simulate that, give several, as in --budget 500,1000,2000."
    return Plot("deadlines-by-spending", "Deadlines met against spending", "dollars", "jobs on time", series, note)
