"""The Vega-Lite specification of a plot of lines and points."""

import math
from collections.abc import Iterator

from trainbed.report.charts.data import RUN_TIME, Plot, Series
from trainbed.report.charts.style import (
    COLOURS,
    GREY,
    Medium,
    Spec,
    event_layer,
    expression,
    legend_columns,
    number,
    plain_names,
    shown,
    time_axis,
)

# Seven of each, beside eight colours, so that the ninth series is not like the first.
_DASHES = ([1, 0], [3, 1], [1, 1], [4, 1, 1, 1], [6, 1], [3, 1, 1, 1, 1, 1], [1, 2])
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")
_MOST_KEYS, _MOST_TICKS, _MOST_MARKERS = 12, 20, 100
_HEIGHT = 17  # in font sizes

# A series is one row of lists, which is far smaller than a row for each point.
_TO_POINTS: list[Spec] = [
    {"flatten": ["xs", "ys", "lows", "highs", "bounds"], "as": ["x", "y", "low", "high", "bound"]},
    {"window": [{"op": "row_number", "as": "order"}]},
]
# The y axis follows a zoom. A point beyond each end stays, so that lines reach the edges.
_IN_SPAN: list[Spec] = [
    {
        "window": [{"op": "lag", "field": "x", "as": "before"}, {"op": "lead", "field": "x", "as": "after"}],
        "groupby": ["key"],
    },
    {"filter": "(datum.after === null || datum.after >= span[0]) && datum.before <= span[1]"},
]


def plot_spec(plot: Plot, medium: Medium, suffix: str = "") -> Spec:
    """`suffix` keeps its names apart from those of other plots on the same sheet."""
    keys = plain_names([series.label for series in plot.series], 40)
    ticks = plot.ticks[:: math.ceil(len(plot.ticks) / _MOST_TICKS) or 1]
    tick_labels = plain_names([label for _, label in ticks], 24)
    encoding = {
        "x": _x(plot, [place for place, _ in ticks], tick_labels, medium, suffix),
        "y": _y(plot, medium),
        "stroke": _by_series([_colour(series, medium) for series in plot.series]),
    }
    is_crowded = len(keys) > (_MOST_KEYS if plot.of_jobs else 2 * _MOST_KEYS)
    layers = list(_layers(plot, medium, has_legend=not is_crowded))
    if keys and not is_crowded:
        labels = {"labelExpr": f"keys{suffix}[datum.value]", "columns": legend_columns(keys, medium)}
        symbols = {} if _has_markers(plot) else {"symbolType": "stroke", "symbolSize": 2.5 * medium.font_size**2}
        encoding["stroke"]["legend"] = {"title": None, **labels, **symbols}
    elif plot.of_jobs and medium.is_page:
        others = {"encoding": {"stroke": {"value": GREY}, "opacity": {"value": 0.35}}, "layer": layers}
        layers = [others, {"transform": [{"filter": "datum.label === followed"}], "layer": layers}]
    drawn = {
        "data": {"name": f"series{suffix}"},
        "transform": [*_TO_POINTS, *(_IN_SPAN if plot.zoom_group else [])],
        "encoding": encoding,
        "layer": layers,
    }
    values = {"keys": keys, "ticks": tick_labels, "places": [place for place, _ in ticks], "span": _span(plot)}
    return {
        "datasets": {f"series{suffix}": [_row(key, series) for key, series in enumerate(plot.series)]},
        "params": [{"name": name + suffix, "value": value} for name, value in values.items()],
        "height": _HEIGHT * medium.font_size,
        "layer": [drawn, event_layer(medium)] if plot.zoom_group == RUN_TIME else [drawn],
    }


def _row(key: int, series: Series) -> Spec:
    points = list(zip(series.x, series.y, strict=True))
    if _holds(series) and None in series.y:
        points = list(_held_until_breaks(points))
    return {
        "key": key,
        "label": shown(series.label),
        "style": series.style,
        "thinned": series.thinned,
        "total": series.style == "step" and series.colour is None and series.y[:1] == [0],
        "xs": [x for x, _ in points],
        "ys": [y for _, y in points],
        "lows": series.low or [],
        "highs": series.high or [],
        "names": [shown(name) for name in series.names],
        "bounds": list(series.bounds),
    }


def _holds(series: Series) -> bool:
    return series.style in ("step", "limit")


def _held_until_breaks(points: list[tuple[float, float | None]]) -> Iterator[tuple[float, float | None]]:
    """Vega would end a step at its last value, and not where the break begins."""
    held = None
    for x, y in points:
        if y is None and held is not None:
            yield x, held
        yield x, y
        held = y


def _span(plot: Plot) -> list[float]:
    places = [place for place, _ in plot.ticks] or [x for series in plot.series for x in series.x] or [1]
    low, high = min(places), max(places)
    if plot.log_x:
        return [low / 1.3, high * 1.3]
    if not plot.ticks:
        gap = 0.03 * (high - low or high) or 1
        return [0 if plot.zoom_group or low < high / 3 else low - gap, high + gap]
    gap = (high - low) / max(2 * len(places) - 2, 2) or 0.5
    return [low - gap, high + gap]


def _x(plot: Plot, places: list[float], labels: list[str], medium: Medium, suffix: str) -> Spec:
    x = time_axis(plot.x_label, medium, f"span{suffix}")
    if plot.log_x:
        x["scale"] = {"type": "log", "domain": x["scale"]["domain"], "nice": False}
        x["axis"] |= {"format": ",.6~r", "labelOverlap": "greedy"}
        if round_places := _round_places(*_span(plot)):
            x["axis"] |= {"values": round_places, "tickCount": len(round_places)}
    if places:
        needed = medium.text_width(len(labels) * (max(map(len, labels)) + 1)) + 5 * medium.font_size
        x["axis"] = {
            "title": x["axis"]["title"],
            "values": places,
            "grid": False,
            "labelFlush": False,
            "labelExpr": f"ticks{suffix}[indexof(places{suffix}, datum.value)]",
            "labelAngle": expression(f"room < {needed:.0f} ? -35 : 0"),
            "labelAlign": expression(f"room < {needed:.0f} ? 'right' : 'center'"),
            "labelOverlap": "greedy" if _are_uneven(places) else False,
        }
    return x


def _round_places(low: float, high: float) -> list[float]:
    """Powers of ten, with 2 and 5 between them where they are few. A narrow range is left to Vega."""
    if high / low < 8:
        return []
    factors = (1,) if high / low > 1000 else (1, 2, 5)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    return [factor * 10.0**power for power in powers for factor in factors]


def _are_uneven(places: list[float]) -> bool:
    """Amounts may lie so close that a label has to go. A category's never may."""
    return any(place != places[0] + index * (places[1] - places[0]) for index, place in enumerate(places[1:], start=1))


def _y(plot: Plot, medium: Medium) -> Spec:
    # A page may change the height. On a sheet, the signal of that name is not the panel's.
    bottom = expression("height") if medium.is_page else _HEIGHT * medium.font_size
    scale: Spec = {"zero": plot.from_zero, "range": [bottom, 4]}  # room for a marker at the top
    if not plot.from_zero:
        scale["padding"] = medium.font_size
    elif not any(any(series.y) for series in plot.series):
        scale["domain"] = [0, 1]  # or 0 would be drawn halfway up
    return number("y", scale=scale, axis={"title": shown(plot.y_label), "tickCount": 5})


def _by_series(values: list[object], has_legend: bool = False) -> Spec:
    scale = {"domain": list(range(len(values))), "range": values}
    return {"field": "key", "type": "nominal", "scale": scale, "legend": {"title": None} if has_legend else None}


def _colour(series: Series, medium: Medium) -> str:
    if series.colour is None:
        return medium.ink if series.style == "limit" else GREY
    return COLOURS[series.colour % len(COLOURS)]


def _dashes(series: Series, medium: Medium) -> list[float]:
    index = 0 if medium.is_page else (series.colour or 0) % len(_DASHES)
    pattern = [4, 3] if series.style == "limit" else _DASHES[index]
    return [round(length * medium.line_width, 1) for length in pattern]


def _shape(series: Series, medium: Medium) -> str:
    if series.style not in ("marked", "dots"):
        return "stroke"
    return _SHAPES[0 if medium.is_page else (series.colour or 0) % len(_SHAPES)]


def _has_markers(plot: Plot) -> bool:
    return any(series.style in ("marked", "dots") for series in plot.series)


def _layers(plot: Plot, medium: Medium, has_legend: bool) -> Iterator[Spec]:
    styles = {series.style for series in plot.series}
    line: Spec = {"type": "line", "strokeWidth": medium.line_width, "strokeJoin": "round"}
    in_order = {"order": number("order")}
    dashes: list[object] = [_dashes(series, medium) for series in plot.series]
    if _has_markers(plot):  # with no scale, or the legend would dash their outlines
        line["strokeDash"] = expression(f"{dashes}[datum.key]")
    else:
        in_order["strokeDash"] = _by_series(dashes, has_legend)
    if any(series.style == "step" and series.colour is None for series in plot.series):
        area = {"type": "area", "interpolate": "step-after", "fill": GREY, "fillOpacity": 0.22, "strokeWidth": 0}
        yield _layer("datum.total", area, y=number("y", stack=None))
    if styles & {"line", "marked"}:
        yield _layer("datum.style === 'line' || datum.style === 'marked'", line, **in_order)
    if styles & {"step", "limit"}:
        steps = line | {"interpolate": "step-after"}
        yield _layer("datum.style === 'step' || datum.style === 'limit'", steps, **in_order)
    if any(series.low for series in plot.series):
        bar, cap = {"type": "rule"}, {"type": "point", "shape": "stroke", "size": medium.font_size**2 / 2}
        pen = {"strokeWidth": 0.8 * medium.line_width, "opacity": 1}
        yield _layer("datum.low !== null", bar | pen, y=number("low"), y2={"field": "high"})
        yield from (_layer("datum.low !== null", cap | pen, y=number(end)) for end in ("low", "high"))
    if _has_markers(plot):
        yield _markers(plot, medium, has_legend)
    if any(any(series.bounds) for series in plot.series):
        sign = {"type": "text", "text": ">", "dx": -medium.font_size, "strokeWidth": 0.5}
        yield _layer("datum.bound", sign)


def _markers(plot: Plot, medium: Medium, has_legend: bool) -> Spec:
    """Hollow on paper, since schemes often coincide. A long line gets its markers once it is zoomed."""
    fills = [_colour(series, medium) if medium.is_page else "transparent" for series in plot.series]
    shapes = [_shape(series, medium) for series in plot.series]
    large, small = (4 * medium.font_size, 10) if medium.is_page else (medium.font_size**2 / 2.5, medium.font_size)
    size = expression(f"datum.lows.length ? {large} : {small}")
    mark = {"type": "point", "size": size, "opacity": 1, "strokeWidth": 0.8 * medium.line_width}
    test = f"datum.y !== null && (datum.style === 'dots' || datum.style === 'marked' && datum.count < {_MOST_MARKERS})"
    layer = _layer(test, mark, fill=_by_series(list(fills), has_legend), shape=_by_series(list(shapes), has_legend))
    layer["transform"].insert(0, {"joinaggregate": [{"op": "count", "as": "count"}], "groupby": ["key"]})
    return layer


def _layer(test: str, mark: Spec, **encoding: Spec) -> Spec:
    return {"transform": [{"filter": test}], "mark": mark | {"clip": mark["type"] != "text"}, "encoding": encoding}
