"""What the Vega-Lite specifications of all charts share. They are in a page's pixels, and are scaled for a paper.

Users' text is only ever a value in a dataset, in a parameter or in a title. It is never a field's name or a part of an
expression, which Vega would interpret.
"""

import re
from typing import Any

Spec = dict[str, Any]

RUN_TIME = "run"  # the zoom group of charts over the whole run or schedule
COLOURS = ("#0f7cc0", "#d55e00", "#009e73", "#b4559a", "#e69f00", "#56b4e9", "#8468d6", "#948226")
GREY = "#929baa"
INK = "currentColor"  # it follows a page's theme, and is black elsewhere
CHARACTER_WIDTH = 6.2  # on average

CONFIG = {
    "aria": False,  # Vega-Lite would make expressions of the titles. The page reads its charts out itself
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",  # vl-convert has the first built in
    "padding": 2,
    "view": {"stroke": None},
    "style": {guide: {"fill": INK, "fontSize": 11} for guide in ("guide-label", "guide-title")},
    "text": {"color": INK},
    "axis": {"gridColor": INK, "gridOpacity": 0.13, "titleFontWeight": "normal", "labelSeparation": 5},
    "legend": {"orient": "top", "offset": 6, "titleOrient": "left", "titleFontWeight": "normal", "labelLimit": 240},
    "title": {"anchor": "start", "fontSize": 12, "subtitleFontSize": 11, "subtitleColor": "#444"},
}
EVENT_LAYER = {
    "data": {"name": "events"},
    "mark": {"type": "rule", "clip": True, "stroke": "#d6453c", "strokeDash": [2, 3]},
    "encoding": {"x": {"field": "time", "type": "quantitative"}},
}


def number(field: str, **more: Any) -> Spec:
    """The encoding of a field of numbers."""
    return {"field": field, "type": "quantitative", **more}


def layer(test: str, mark: Spec, **encoding: Spec) -> Spec:
    """A mark for the rows that pass the test, which is an expression."""
    return {"transform": [{"filter": test}], "mark": mark, "encoding": encoding}


def parameters(**values: Any) -> list[Spec]:
    return [{"name": name, "value": value} for name, value in values.items()]


def shown(text: str) -> str:
    """As a chart can show it: XML has no control characters."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def legend(labels: list[str], margin: str = "margin") -> Spec:
    """With as many columns as fit beside the margin, which is an expression."""
    widest = CHARACTER_WIDTH * min(max(map(len, labels), default=0), 40) + 30
    columns = f"max(floor((room - {margin}) / {widest:.0f}), 1)"
    return {"title": None, "symbolOpacity": 1, "columns": {"expr": columns}}


def zoomable_x(title: str, span: str = "span") -> Spec:
    """The encoding of a field `x` whose ends are a parameter."""
    axis = {"title": shown(title), "tickCount": {"expr": "max(width / 77, 4)"}}
    return number("x", scale={"domain": {"expr": span}, "nice": False, "zero": False}, axis=axis)
