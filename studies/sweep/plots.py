"""The plots of a sweep: for its page, for a paper, and for the sheets in plots/."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from trainbed.core.layout import PLOTS, file_name
from trainbed.report.charts.data import Plot, Series, rounded
from trainbed.report.charts.files import try_draft_sheets
from trainbed.report.charts.specs import sheet_spec
from trainbed.studies.batch.result import OVERALL_STATUS
from trainbed.studies.sweep.panels import Axis, Panel, make_axes, make_panels
from trainbed.studies.sweep.table import Row
from trainbed.studies.sweep.wording import warmup_left_out
from trainbed.system.drafts import Drafts

_ITERATION = "mean_iteration_s"
MEASURES = {_ITERATION: "mean iteration time", "p99_flow_s": "p99 flow completion time"}
_PANELS_A_SHEET = 12


def sweep_plots(rows: Sequence[Row], varied: Sequence[str]) -> Iterator[Plot]:
    schemes, spread, warmup = _schemes(rows), _spread(rows), warmup_left_out(rows)
    for axis in make_axes(rows, varied):
        for column in MEASURES:
            for panel in (panel for panel in make_panels(rows, axis.key, varied, column) if panel.times):
                plot = _plot(panel, axis, column, schemes)
                notes = [spread, warmup if column == _ITERATION else "", plot.note]
                yield replace(plot, note=" ".join(filter(None, notes)))


def draft_sheets(drafts: Drafts, rows: Sequence[Row], varied: Sequence[str], folder: Path) -> list[Path]:
    """Iteration time against each varied key, as PNG and SVG."""
    title = f"Iteration time, measured on packets, {' and '.join(sorted({row['clock'] for row in rows}))} clock"
    if any(str(row["scale"]) not in ("1", "None") for row in rows):
        title += ", scaled"
    heading = [title, f"{_spread(rows)} {warmup_left_out(rows)}", f"Status: {rows[0][OVERALL_STATUS]}"]
    sheets, schemes = {}, _schemes(rows)
    counts: Counter[str] = Counter()
    for axis in make_axes(rows, varied):
        plots = [_plot(panel, axis, _ITERATION, schemes) for panel in make_panels(rows, axis.key, varied)]
        name = f"iteration-time-by-{file_name(axis.key)}"
        for first in range(0, len(plots), _PANELS_A_SHEET):
            counts[name] += 1
            numbered = f"{name}+{counts[name]}" if counts[name] > 1 else name
            sheets[numbered] = sheet_spec(plots[first : first + _PANELS_A_SHEET], heading)
    return try_draft_sheets(drafts, sheets, folder / PLOTS, ["png", "svg"])


def _schemes(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row["scheme"] for row in rows))


def _spread(rows: Sequence[Row]) -> str:
    seeds = len({row["seed"] for row in rows})
    if seeds == 1:
        return "One seed, so no spread."
    count = seeds if all(row["counted"] for row in rows) else f"up to {seeds}"
    return f"Means of {count} seeds; bars span the lowest and highest."


def _plot(panel: Panel, axis: Axis, column: str, schemes: list[str]) -> Plot:
    notes = [f"Left out: {panel.omissions}."] if panel.left_out else []
    if panel.bounds:
        where = (scheme if value == scheme else f"{scheme} at {value}" for scheme, value in sorted(panel.bounds))
        notes.append(f"The job starved, so those marked > are only lower bounds: {'; '.join(where)}.")
    return Plot(
        name="-".join([panel.job, "by", axis.key, *panel.held.values()]),
        title=panel.title,
        x_label=f"{axis.key} (log scale)" if axis.logarithmic else axis.key,
        y_label=f"{MEASURES[column]} (ms)",
        series=[_series(panel, axis, scheme, schemes) for scheme in schemes if scheme in panel.times],
        note=" ".join(notes),
        ticks=[(place, value) for value, place in axis.places.items()],
        log_x=axis.logarithmic,
    )


def _series(panel: Panel, axis: Axis, scheme: str, schemes: list[str]) -> Series:
    # A value with no good run breaks the line: drawing across it would invent a measurement.
    times = [panel.times[scheme].get(value, [math.nan]) for value in axis.places]
    mean, low, high = (rounded(1000 * of(seeds) for seeds in times) for of in (fmean, min, max))
    index, bounds = schemes.index(scheme), [(scheme, value) in panel.bounds for value in axis.places]
    return Series(
        label=f">{scheme}" if any(bounds) else scheme,
        x=axis.places_of(index, len(schemes)),
        y=mean,
        style="marked" if axis.numeric else "dots",
        colour=index,
        low=low,
        high=high,
        bounds=bounds,
    )
