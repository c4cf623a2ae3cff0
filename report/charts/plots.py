"""A plot of lines and points."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from trainbed.report.charts import style
from trainbed.report.charts.series import Series
from trainbed.report.charts.style import COLOURS, GREY, Spec, layer, number, shown

# Seven of each, beside eight colours, so that the ninth series is not like the first.
_DASHES = ([1, 0], [4, 1.5], [1.5, 1.5], [6, 1.5, 1.5, 1.5], [9, 1.5], [4, 1.5, 1.5, 1.5, 1.5, 1.5], [1.5, 3])
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right")
_MOST_KEYS, _MOST_TICKS, _MOST_MARKERS = 12, 20, 100
_HEIGHT = 160

# A series is one row of lists, which is far smaller than a row for each point.
_TO_POINTS = [
    {"flatten": ["x", "y", "low", "high", "bounds"]},
    {"window": [{"op": op, "field": "x", "as": op} for op in ("lag", "lead", "row_number")], "groupby": ["key"]},
]
# The y axis follows a zoom. A point beyond each end stays, so that lines reach the edges.
_IN_SPAN = {"filter": "(datum.lead === null || datum.lead >= span[0]) && datum.lag <= span[1]"}


@dataclass
class Plot:
    name: str  # of its files
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    note: str = ""
    ticks: Sequence[tuple[float, str]] = ()  # of x; none for round numbers
    log_x: bool = False
    from_zero: bool = True  # of y
    zoom_group: str = ""  # charts of one group zoom together; those of none do not zoom
    of_jobs: bool = False  # its series are jobs, so a page can bring out the chosen one

    def __post_init__(self) -> None:
        for series in self.series:
            if series.thinned not in self.note:
                self.note += f" {series.thinned}"

    @property
    def is_empty(self) -> bool:
        return not any(series.x for series in self.series)

    @property
    def _has_markers(self) -> bool:
        return any(series.style in ("marked", "dots") for series in self.series)

    def rows(self) -> Iterator[Sequence[object]]:
        """What is drawn, under a row of headings."""
        if not self.ticks:
            yield "series", self.x_label, self.y_label
            yield from ((own.label, *point) for own in self.series for point in zip(own.x, own.y, strict=True))
            return
        yield "series", self.x_label, self.y_label, "low", "high", "detail"
        for series in self.series:
            for x, *values in zip_longest(series.x, series.y, series.low, series.high, series.names):
                _, tick = min((abs(place - x), label) for place, label in self.ticks)  # a series may stand beside it
                yield series.label, tick, *values

    def spec(self, on_paper: bool, suffix: str = "") -> Spec:
        """`suffix` keeps its names apart from those of other plots on the same sheet."""
        keys = _plain_names([series.label for series in self.series])
        encoding = {"x": self._x(suffix), "y": self._y(), "stroke": _by_series(list(map(_colour, self.series)))}
        has_legend = len(keys) <= (_MOST_KEYS if self.of_jobs else 2 * _MOST_KEYS)
        layers = list(self._layers(on_paper, has_legend)) or [{"mark": "point"}]  # without a mark it would have no axes
        if has_legend:
            encoding["stroke"]["legend"] = style.legend(keys) | {"labelExpr": f"keys{suffix}[datum.value]"}
            if not self._has_markers:
                encoding["stroke"]["legend"] |= {"symbolType": "stroke", "symbolSize": 300}
        elif self.of_jobs and not on_paper:
            faint = {"stroke": {"value": GREY}, "opacity": {"value": 0.35}, "detail": {"field": "key"}}
            chosen = {"transform": [{"filter": "datum.label === followed"}], "layer": layers}
            layers = [{"encoding": faint, "layer": layers}, chosen]
        transform = [*_TO_POINTS, _IN_SPAN] if self.zoom_group else _TO_POINTS
        drawn = {"data": {"name": f"series{suffix}"}, "transform": transform, "encoding": encoding, "layer": layers}
        values = {"keys": keys, "ticks": _plain_names([label for _, label in self.ticks]), "span": self._span()}
        rows = [vars(series) | {"key": key, "label": shown(series.label)} for key, series in enumerate(self.series)]
        return {
            "datasets": {f"series{suffix}": rows},
            "params": [{"name": name + suffix, "value": value} for name, value in values.items()],
            "height": _HEIGHT,
            "layer": [drawn, style.EVENT_LAYER] if self.zoom_group == style.RUN_TIME else [drawn],
        }

    def _span(self) -> list[float]:
        places = [place for place, _ in self.ticks] or [x for series in self.series for x in series.x]
        low, high = min(places), max(places)
        if self.log_x:
            return [low / 1.3, high * 1.3]
        gap = (high - low) / max(2 * len(places) - 2, 2) if self.ticks else 0.03 * (high - low or high)
        gap = gap or 0.5
        return [0 if self.zoom_group else low - gap, high + gap]

    def _x(self, suffix: str) -> Spec:
        x = style.zoomable_x(self.x_label, f"span{suffix}")
        if self.log_x:
            x["scale"] = {"type": "log", "domain": x["scale"]["domain"], "nice": False}
            x["axis"] |= {"format": ",.6~r", "labelOverlap": "greedy"}
        if self.ticks:
            places = [place for place, _ in self.ticks]
            named = places[:: math.ceil(len(places) / _MOST_TICKS)]
            longest = max(map(len, _plain_names([label for _, label in self.ticks])))
            is_tight = f"room < {style.CHARACTER_WIDTH * len(named) * (longest + 1) + 55:.0f}"
            x["axis"] = {
                "title": x["axis"]["title"],
                "values": named,
                "grid": False,
                "labelFlush": False,
                "labelExpr": f"ticks{suffix}[indexof({places}, datum.value)]",
                "labelLimit": 150,
                "labelAngle": {"expr": f"{is_tight} ? -35 : 0"},
                "labelAlign": {"expr": f"{is_tight} ? 'right' : 'center'"},
                # Amounts, which a line joins, may lie so close that a label has to go. A category's never may.
                "labelOverlap": "greedy" if self.series and self.series[0].style == "marked" else False,
            }
        return x

    def _y(self) -> Spec:
        scale: Spec = {"zero": self.from_zero, "range": [_HEIGHT, 4]}  # room for a marker at the top
        if not self.from_zero:
            scale["padding"] = 11
        elif not any(any(series.y) for series in self.series):
            scale["domain"] = [0, 1]  # or 0 would be drawn halfway up
        return number("y", scale=scale, axis={"title": shown(self.y_label), "tickCount": 5})

    def _layers(self, on_paper: bool, has_legend: bool) -> Iterator[Spec]:
        """A paper may be printed in grey, so there the series differ in dashes too."""
        styles = {series.style for series in self.series}
        looks = [(series.colour or 0) % len(_SHAPES) for series in self.series]
        dashes = [
            [6, 4] if series.style == "limit" else _DASHES[look if on_paper else 0]
            for series, look in zip(self.series, looks, strict=True)
        ]
        line: Spec = {"type": "line", "clip": True, "strokeWidth": 1.4, "strokeJoin": "round"}
        in_order = {"order": number("row_number")}
        if self._has_markers:  # with no scale, or the legend would dash the markers' outlines
            line["strokeDash"] = {"expr": f"{dashes}[datum.key]"}
        else:
            in_order["strokeDash"] = _by_series(dashes, has_legend)
        if "area" in styles:
            area = {"type": "area", "clip": True, "interpolate": "step-after", "fill": GREY, "opacity": 0.22}
            yield layer("datum.style === 'area'", area, y=number("y", stack=None))
        for interpolate, own in ("linear", ["line", "marked"]), ("step-after", ["step", "area", "limit"]):
            if styles.intersection(own):
                yield layer(f"indexof({own}, datum.style) >= 0", line | {"interpolate": interpolate}, **in_order)
        has_bars = any(series.low for series in self.series)
        if has_bars:
            yield layer("isValid(datum.low)", {"type": "rule"}, y=number("low"), y2={"field": "high"})
            cap = {"type": "point", "shape": "stroke", "size": 60, "strokeWidth": 1, "opacity": 1}
            yield from (layer("isValid(datum.low)", cap, y=number(end)) for end in ("low", "high"))
        if self._has_markers:
            # Hollow, since schemes often coincide. A long line gets its markers once it is zoomed.
            marker = {"type": "point", "clip": True, "size": 44 if has_bars else 12, "strokeWidth": 1.2, "opacity": 1}
            shapes = ["stroke" if s.style == "limit" else _SHAPES[n] for s, n in zip(self.series, looks, strict=True)]
            test = f"datum.style === 'dots' || datum.style === 'marked' && datum.count < {_MOST_MARKERS}"
            markers = layer(test, marker, shape=_by_series(shapes, has_legend))
            markers["transform"].insert(0, {"joinaggregate": [{"op": "count", "as": "count"}], "groupby": ["key"]})
            yield markers
        if any(any(series.bounds) for series in self.series):
            yield layer("datum.bounds", {"type": "text", "text": ">", "dx": -11, "strokeWidth": 0.5})


def _by_series(values: Sequence[object], has_legend: bool = False) -> Spec:
    scale = {"domain": list(range(len(values))), "range": values}
    return {"field": "key", "type": "nominal", "scale": scale, "legend": {"title": None} if has_legend else None}


def _colour(series: Series) -> str:
    if series.colour is None:
        return style.INK if series.style == "limit" else GREY
    return COLOURS[series.colour % len(COLOURS)]


def _plain_names(labels: list[str]) -> list[str]:
    """`las.py:LAS` becomes `LAS`, unless two would then be alike."""
    plain = [re.sub(r"^(>?).*\.py:(?=\w+$)", r"\1", label) for label in labels]
    return [shown(name if plain.count(name) == 1 else label) for name, label in zip(plain, labels, strict=True)]
