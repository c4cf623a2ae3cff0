"""The plots of a sweep: for its page, for a paper, and for the sheets in plots/. Only seeds are ever averaged."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from trainbed.core.layout import PLOTS, file_name
from trainbed.report.charts.files import sheet_spec, try_draft_sheets
from trainbed.report.charts.plots import Plot
from trainbed.report.charts.series import Series, Style, rounded
from trainbed.studies.batch.result import Row
from trainbed.studies.sweep.quantities import as_quantity
from trainbed.studies.sweep.result import SweepResult, grouped
from trainbed.system.drafts import Drafts

_ITERATION = "mean_iteration_s"
MEASURES = {_ITERATION: "mean iteration time", "p99_flow_s": "p99 flow completion time"}
_PANELS_A_SHEET = 12


def sweep_plots(result: SweepResult) -> Iterator[Plot]:
    spread, warmup = _spread(result.rows), result.warmup_note
    for key in _axes(result):
        for column in MEASURES:
            for plot in (plot for plot in _panels(result, key, column) if plot.series):
                notes = [spread, warmup if column == _ITERATION else "", plot.note]
                yield replace(plot, note=" ".join(filter(None, notes)))


def draft_sheets(drafts: Drafts, result: SweepResult) -> list[Path]:
    """Iteration time against each varied key, as PNG and SVG."""
    title = f"Iteration time, measured on packets, {result.clock} clock"
    if any(str(row["scale"]) not in ("1", "None") for row in result.rows):
        title += ", scaled"
    heading = [title, f"{_spread(result.rows)} {result.warmup_note}", f"Status: {result.status}"]
    sheets, counts = {}, Counter[str]()
    for key in _axes(result):
        name, plots = f"iteration-time-by-{file_name(key)}", list(_panels(result, key, _ITERATION))
        for first in range(0, len(plots), _PANELS_A_SHEET):
            counts[name] += 1
            numbered = f"{name}+{counts[name]}" if counts[name] > 1 else name
            sheets[numbered] = sheet_spec(plots[first : first + _PANELS_A_SHEET], heading)
    return try_draft_sheets(drafts, sheets, result.folder / PLOTS, ["png", "svg"])


def _axes(result: SweepResult) -> list[str]:
    return [key for key in result.varied if len(result.values(key)) > 1] or ["scheme"]


def _spread(rows: Sequence[Row]) -> str:
    seeds = len({row["seed"] for row in rows})
    if seeds == 1:
        return "One seed, so no spread."
    count = seeds if all(row["counted"] for row in rows) else f"up to {seeds}"
    return f"Means of {count} seeds; bars span the lowest and highest."


def _panels(result: SweepResult, key: str, column: str) -> Iterator[Plot]:
    """A column against one key, for each job and with every other varied key held still."""
    schemes, quantity = result.values("scheme"), as_quantity(result.values(key))
    places = quantity.amounts if quantity else {value: place for place, value in enumerate(result.values(key))}
    ticks = sorted(((place, value) for value, place in places.items()), key=lambda tick: tick[0])
    is_log = bool(quantity) and 0 < 20 * min(places.values()) <= max(places.values())
    # Where nothing lies between two values, schemes stand side by side.
    step = 0 if quantity or key == "scheme" else 0.5 / len(schemes)
    others = [other for other in result.varied if other != key]
    # A background job has no iterations, and no other job has flows.
    relevant = (row for row in result.rows if not row["counted"] or row[column] is not None)
    for (job, *held), rows in grouped(relevant, ["job", *others]).items():
        seeds = grouped((row for row in rows if row["counted"]), ["scheme", key])
        series = []
        for index, scheme in enumerate(schemes):
            x = [place + step * (index - (len(schemes) - 1) / 2) for place, _ in ticks]
            own = [seeds.get((scheme, value), []) for _, value in ticks]
            if any(own):
                series.append(_series(scheme, x, own, column, "marked" if quantity else "dots", index))
        yield Plot(
            name="-".join([job, "by", key, *held]),
            title=", ".join([f"Job {job}", *(f"{other}={value}" for other, value in zip(others, held, strict=True))]),
            x_label=f"{key} (log scale)" if is_log else key,
            y_label=f"{MEASURES[column]} (ms)",
            series=series,
            note=" ".join(_caveats(rows, key)),
            ticks=ticks,
            log_x=is_log,
        )


def _series(scheme: str, x: list[float], runs: list[list[Row]], column: str, style: Style, colour: int) -> Series:
    # A value with no good run breaks the line: drawing across it would invent a measurement.
    times = [[row[column] for row in seeds] or [math.nan] for seeds in runs]
    mean, low, high = (rounded(1000 * of(seeds) for seeds in times) for of in (fmean, min, max))
    bounds = [any(row["starved"] for row in seeds) for seeds in runs]
    return Series(f">{scheme}" if any(bounds) else scheme, x, mean, style, colour, low, high, bounds=bounds)


def _caveats(rows: list[Row], key: str) -> Iterator[str]:
    if left_out := Counter(row["status"] for row in rows if not row["counted"]):
        yield f"Left out: {', '.join(f'{count} {status}' for status, count in left_out.items())}."
    if starved := sorted({(row["scheme"], row[key]) for row in rows if row["counted"] and row["starved"]}):
        where = (scheme if value == scheme else f"{scheme} at {value}" for scheme, value in starved)
        yield f"The job starved, so those marked > are only lower bounds: {'; '.join(where)}."
