"""What the report of a comparison says, and its plots: for the page, for a paper, and for compare.png."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainbed.core.wording import counted, first_few
from trainbed.report.charts.files import sheet_spec, try_draft_sheets
from trainbed.report.charts.plots import Plot
from trainbed.report.charts.series import Series, cdf, rounded
from trainbed.report.page import Report
from trainbed.report.run_findings import labelled
from trainbed.studies.batch.page_parts import batch_report
from trainbed.studies.compare import tables
from trainbed.studies.compare.result import PLOT, Comparison
from trainbed.studies.compare.statistics import Estimate
from trainbed.studies.compare.wording import RANKINGS, method, ranked_figure, verdict, with_margin
from trainbed.system.drafts import Drafts

# By figure: its title, its axis, and what it is multiplied by.
_FIGURES = {
    "slowdown": ("Mean slowdown", "mean slowdown", 1),
    "worst_slowdown": ("Slowdown of the worst job", "slowdown of the worst job", 1),
    "mean_iteration_s": ("Mean iteration time", "mean iteration time (ms)", 1000),
    "p99_iteration_s": ("p99 iteration time", "p99 iteration time (ms)", 1000),
    "p99_flow_s": ("p99 completion time", "p99 completion time (ms)", 1000),
}
_MOST_JOBS, _POINTS = 16, 400
_STARVED = " A scheme marked > starved a job, so its figure is only a lower bound."


def compare_report(result: Comparison) -> Report:
    names, note = (
        list(result.schemes),
        " ".join([*method(result), "A figure links to the run in which it was highest."]),
    )
    shown = {
        "main": replace(tables.times_table(result), note=note),
        "differences": tables.difference_table(result),
        "jobs": tables.job_table(result, names),
        "assumed": tables.assumed_table(result, names),
        "background": tables.flow_table(result),
        "counters": tables.counter_table(result),
    }
    title = f"Comparison of {counted(len(names), 'scheme')} on {counted(len(result.seeds), 'seed')}"
    facts = {"clock": result.clock, "seeds": ", ".join(map(str, result.seeds)), "alone under": result.alone_scheme}
    return batch_report(result, title, _headline(result), facts, shown, list(_plots(result)))


def _headline(result: Comparison) -> str:
    if len(result.schemes) > 1 and (text := verdict(result)):
        return text
    if figures := [
        f"{ranked_figure(result, name)} under {name}"
        for name, scheme in result.schemes.items()
        if scheme.figures[result.ranked_by]
    ]:
        return f"The {RANKINGS[result.ranked_by]} was {', '.join(figures)}."
    if figures := [
        f"{with_margin(found, 1000)} ms for “{job}” under {name}"
        for name, scheme in result.schemes.items()
        for job, own in scheme.jobs.items()
        if (found := own.get("p99_flow_s"))
    ]:
        return f"The p99 flow completion time was {first_few(figures)}."
    return "No run gave figures to compare."


def _plots(result: Comparison) -> Iterator[Plot]:
    for figure in ("slowdown", "worst_slowdown", "mean_iteration_s", "p99_iteration_s"):
        yield from _by_scheme(result, figure)
    if any(scheme.by_seed("slowdown", job) for scheme in result.schemes.values() for job in result.warmup):
        yield _by_job(result)
        yield _distribution(result)
    for job in (job for job in result.jobs if job not in result.warmup):
        yield from _by_scheme(result, "p99_flow_s", job)


def draft_plot(drafts: Drafts, result: Comparison) -> Path | None:
    """It travels without its tables, so it carries their findings."""
    alone = Series("alone", [-1, len(result.schemes)], [1, 1], "limit")
    panels = [
        replace(plot, series=[*plot.series, alone], note="")
        for figure in ("slowdown", "worst_slowdown")
        for plot in _by_scheme(result, figure)
    ]
    if not panels:
        return None
    heading = [
        f"Slowdown against each job alone under {result.alone_scheme}",
        f"Measured on packets, {result.clock} clock. Status: {result.status}",
    ]
    footnotes = [result.warmup_note, *labelled(result.findings)]
    sheets = {Path(PLOT).stem: sheet_spec(panels, heading, footnotes)}
    return next(iter(try_draft_sheets(drafts, sheets, result.folder, ["png"])), None)


def _marked_names(result: Comparison) -> list[str]:
    return [f">{name}" if scheme.starved else name for name, scheme in result.schemes.items()]


def _note(result: Comparison, is_slowdown: bool) -> str:
    note = f"Against each job alone under {result.alone_scheme}. " if is_slowdown else ""
    note += "Warm-up is left out." if any(result.warmup.values()) else "Warm-up is included."
    return note + _STARVED if any(scheme.starved for scheme in result.schemes.values()) else note


def _means(label: str, places: list[float], found: Sequence[Estimate | None], scale: float, colour: int) -> Series:
    means = np.array([item.mean if item else math.nan for item in found])
    margins = np.array([item.margin if item else None for item in found], dtype=float)
    middle, low, high = (rounded(scale * values) for values in (means, means - margins, means + margins))
    return Series(label, places, middle, "dots", colour, low, high)


def _by_scheme(result: Comparison, figure: str, job: str | None = None) -> Iterator[Plot]:
    """Of the whole run, or of one background job. There is none if no scheme has the figure."""
    title, y_label, scale = _FIGURES[figure]
    schemes = result.schemes.values()
    found = [own.over_seeds(figure, job) for own in schemes]
    if not any(found):
        return
    places = [float(place) for place in range(len(found))]
    label = "mean, with its 95% interval" if len(result.seeds) > 1 else f"seed {result.seeds[0]}"
    series = [_means(label, places, found, scale, 0)]
    if len(result.seeds) > 1:
        seeds = [
            (place + 0.15, scale * value, f"seed {seed}")
            for place, own in zip(places, schemes, strict=True)
            for seed, value in own.by_seed(figure, job).items()
        ]
        x, y, names = zip(*seeds, strict=True)
        series.append(Series("each seed", list(x), rounded(y), "dots", names=names))
    name = figure.removesuffix("_s")
    if job is None:
        ticks, note = _marked_names(result), _note(result, figure.endswith("slowdown"))
    else:
        name, title = f"{name}-{job}", f"{title} of {job}"
        ticks, note = list(result.schemes), ""
    yield Plot(name, title, "scheme", y_label, series, note, list(zip(places, ticks, strict=True)), from_zero=False)


def _by_job(result: Comparison) -> Plot:
    found = {job: [own.over_seeds("slowdown", job) for own in result.schemes.values()] for job in result.warmup}
    worst = {job: max((item.mean for item in own if item), default=0) for job, own in found.items()}
    most_slowed = sorted(worst, key=worst.__getitem__, reverse=True)[:_MOST_JOBS]
    jobs = [job for job in found if job in most_slowed]
    series = []
    for index, (name, scheme) in enumerate(zip(_marked_names(result), result.schemes.values(), strict=True)):
        shift = 0.6 * (index - (len(result.schemes) - 1) / 2) / len(result.schemes)
        means = _means(name, [place + shift for place in range(len(jobs))], [found[j][index] for j in jobs], 1, index)
        series.append(replace(means, bounds=[job in scheme.starved for job in jobs]))
    note = _note(result, is_slowdown=True)
    if len(result.seeds) > 1:
        note += " Means over seeds, with their 95% intervals."
    if len(jobs) < len(found):
        note += f" The {len(jobs)} most slowed of {len(found)} jobs are shown."
    ticks = [(float(place), job) for place, job in enumerate(jobs)]
    return Plot("slowdown-by-job", "Slowdown of each job", "job", "slowdown", series, note, ticks, from_zero=False)


def _distribution(result: Comparison) -> Plot:
    series = []
    for colour, (name, scheme) in enumerate(zip(_marked_names(result), result.schemes.values(), strict=True)):
        if slowdowns := [value for job in result.warmup for value in scheme.by_seed("slowdown", job).values()]:
            series.append(cdf(name, np.array(slowdowns), colour, _POINTS))
    note = f"Each job counts once on each seed. {_note(result, is_slowdown=True)}"
    return Plot("slowdown-cdf", "Distribution of slowdowns", "slowdown", "jobs (%)", series, note)
