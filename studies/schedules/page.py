"""What the report of simulated schedules says."""

from collections.abc import Callable
from importlib import metadata

import numpy as np

from trainbed.core.wording import counted
from trainbed.report.charts import Plot, Series, make_series, rounded, thin
from trainbed.report.page import Report, Table, figure
from trainbed.schedulers.cluster.schedule import Outcome
from trainbed.studies.schedules.results import Results
from trainbed.studies.schedules.timeline import gpu_timeline, unit_for

_POINTS = 600  # of a curve
_SHORTEST_S = 1e-3  # a logarithmic axis has no 0


def schedules_report(results: Results) -> Report:
    schedules = results.schedules
    end_s = max((o.segments[-1].end_s for s in schedules for o in s.outcomes if o.segments), default=0) or 1.0
    timelines = [gpu_timeline(s, f"gpus-{s.policy}", f"GPUs under {s.policy}", end_s) for s in schedules]
    plots, notes = [_completion_times(results)], list(results.notes)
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
        finding=_deadlines_met(results, results.on_time) if results.on_time else _mean_completion(results),
        provenance="Simulated, not measured",
        alarms=[],
        notes=notes,
        facts=facts,
        settings="",
        tables={"main": Table(results.headings, results.rows, range(1, len(results.headings)), results.table_note)},
        data={"plots": plots, "timelines": timelines, "end": end_s / unit_for(end_s).seconds},
        figures=[*plots, *timelines],
    )


def _mean_completion(results: Results) -> str:
    means = sorted((s.mean_jct_s, s.policy, len(s.refused)) for s in results.schedules if s.mean_jct_s is not None)
    if not means:
        return "In simulation, no job finished."
    unit = unit_for(means[0][0])
    parts = (
        f"{figure(mean / unit.seconds, 3)} {unit.name} under {policy}" + f" ({refused:,} refused)" * bool(refused)
        for mean, policy, refused in means
    )
    return f"In simulation, the mean completion time was {', '.join(parts)}."


def _deadlines_met(results: Results, on_time: Callable[[Outcome], bool]) -> str:
    parts = (f"{sum(map(on_time, s.outcomes)):,} under {s.policy} (${s.cost:,.0f})" for s in results.schedules)
    return f"In simulation, of {counted(len(results.trace.jobs), 'job')}, on time were {', '.join(parts)}."


def _completion_times(results: Results) -> Plot:
    every = [jct for schedule in results.schedules for jct in schedule.jcts_s]
    unit, series = unit_for(float(np.median(every or [0]))), []
    for colour, schedule in enumerate(results.schedules):
        if schedule.jcts_s:
            times = np.sort(np.maximum(schedule.jcts_s, _SHORTEST_S))
            # Thinned on the axis as it is drawn, so that short jobs keep their part of the curve.
            kept = thin(np.log(times), np.arange(len(times)), _POINTS)
            places = [float(f"{time:.6g}") for time in times[kept] / unit.seconds]
            shares = rounded(100 * (kept + 1) / len(schedule.outcomes))
            series.append(Series(schedule.policy, [places[0], *places], [0, *shares], "step", colour))
    note = "From a job's arrival to its end. Refused jobs never end, so they keep a curve below 100 %."
    labels = f"completion time ({unit.name}, log scale)", "jobs (%)"
    return Plot("completion-times", "Completion times", *labels, series, note, log_x=True)


def _by_budget(results: Results, on_time: Callable[[Outcome], bool]) -> list[Plot]:
    series = []
    for colour, policy in enumerate(schedule.policy for schedule in results.schedules):
        own = ((budget, schedule) for schedule, budget in results.runs if schedule.policy == policy)
        if points := sorted((budget, sum(map(on_time, s.outcomes))) for budget, s in own if budget is not None):
            series.append(Series(policy, [x for x, _ in points], [met for _, met in points], "marked", colour))
    note = "Each point is a simulation of the whole trace, with that budget shared by all jobs."
    note += " Runs with no limit are only in the table." * any(run.budget is None for run in results.runs)
    note += " For a curve, give several, as in --budget 500,1000,2000." * all(len(own.x) == 1 for own in series)
    labels = "shared budget (dollars)", "jobs on time"
    return [Plot("deadlines-by-budget", "Deadlines met against budget", *labels, series, note)] * bool(series)


def _by_spending(results: Results, on_time: Callable[[Outcome], bool]) -> Plot:
    series = []
    for colour, schedule in enumerate(results.schedules):
        spent, met = np.cumsum([(0, 0), *((o.cost, on_time(o)) for o in schedule.outcomes)], axis=0).T
        series.append(make_series(schedule.policy, spent, met, "step", colour, _POINTS))
    note = "Jobs are added up in order of arrival. A policy that is given a smaller budget decides otherwise: to "
    note += "simulate that, give several, as in --budget 500,1000,2000."
    return Plot("deadlines-by-spending", "Deadlines met against spending", "dollars", "jobs on time", series, note)
