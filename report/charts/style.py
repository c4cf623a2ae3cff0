"""What all specifications share: the look of each medium, and how users' text gets into them.

Users' text is only ever a value in a dataset, in a parameter or in a title. It is never a field's name or a part of an
expression, which Vega would interpret.
"""

import re
from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]

COLOURS = ("#0f7cc0", "#d55e00", "#009e73", "#b4559a", "#e69f00", "#56b4e9", "#8468d6", "#948226")  # as in page.css
GREY = "#929baa"
_CHARACTER_WIDTH = 0.56  # of the font's size, on average


@dataclass(frozen=True)
class Medium:
    font_size: float
    line_width: float
    width: int  # a page's script sets its own
    margin: int  # left of a timeline's bars
    is_page: bool = False  # otherwise it may be printed in grey, so series differ in dashes and markers too

    @property
    def ink(self) -> str:
        """A page's follows its theme."""
        return "currentColor" if self.is_page else "black"

    @property
    def background(self) -> str:
        return "var(--card)" if self.is_page else "white"

    def text_width(self, characters: float) -> float:
        return round(_CHARACTER_WIDTH * self.font_size * characters, 1)


PAGE = Medium(font_size=11, line_width=1.4, width=600, margin=170, is_page=True)
PAPER = Medium(font_size=7, line_width=0.8, width=240, margin=56)  # in points: a column of 3.33 inches
PANEL = Medium(font_size=11, line_width=1.4, width=340, margin=0)  # of a sheet of plots


def config(medium: Medium) -> Spec:
    ink, size = medium.ink, medium.font_size
    return {
        "aria": False,  # Vega-Lite would make expressions of the titles. The page reads its charts out itself
        "font": "Liberation Sans, Arial, Helvetica, sans-serif",  # vl-convert has the first built in
        "background": "transparent" if medium.is_page else "white",
        "padding": 2,
        "view": {"stroke": None},
        "axis": {
            **{f"{part}Color": ink for part in ("label", "title", "grid", "domain", "tick")},
            "labelFontSize": size,
            "titleFontSize": size,
            "titleFontWeight": "normal",
            "titlePadding": size / 2,
            "domain": not medium.is_page,
            "ticks": not medium.is_page,
            "domainWidth": 0.5,
            "tickWidth": 0.5,
            "gridOpacity": 0.13,
            "gridWidth": medium.line_width / 1.4,
            "tickSize": 3,
            "labelPadding": size / 3,
            "labelSeparation": size / 2,
        },
        "legend": {
            "orient": "top",
            "offset": size / 2,
            "columnPadding": size,
            "symbolSize": 0.7 * size**2,
            "symbolOpacity": 1,
            "labelColor": ink,
            "labelFontSize": size,
            "labelLimit": 0,
            "symbolStrokeWidth": 1.4 * medium.line_width,
            "titleColor": ink,
            "titleFontSize": size,
            "titleFontWeight": "normal",
            "titleOrient": "left",
        },
        "text": {"color": ink, "fontSize": size},
        "title": {"anchor": "start", "fontSize": size + 1, "subtitleFontSize": size, "subtitleColor": "#444"},
    }


def shown(text: str, most: int = 200) -> str:
    """As a chart can show it: XML has no control characters."""
    printable = re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
    return printable if len(printable) <= most else f"{printable[: most - 1]}…"


def plain_names(labels: list[str], most: int) -> list[str]:
    """`las.py:LAS` becomes `LAS`, unless two would then be alike."""
    plain = [re.sub(r"^(>?).*\.py:(?=\w+$)", r"\1", label) for label in labels]
    return [shown(name if plain.count(name) == 1 else label, most) for name, label in zip(plain, labels, strict=True)]


def number(field: str, **more: Any) -> Spec:
    """The encoding of a field of numbers."""
    return {"field": field, "type": "quantitative", **more}


def expression(text: str) -> Spec:
    return {"expr": text}


def parameters(**values: Any) -> list[Spec]:
    return [{"name": name, "value": value} for name, value in values.items()]


def legend_columns(labels: list[str], medium: Medium, margin: str = "margin") -> Spec:
    """As many as fit beside the margin, which is an expression."""
    widths = [0.85 * medium.text_width(len(label)) + 3 * medium.font_size for label in labels]
    in_one_row, widest = f"room - {margin} > {sum(widths):.0f}", max(widths, default=1)
    return expression(f"{in_one_row} ? {len(labels)} : max(floor((room - {margin}) / {widest:.0f}), 1)")


def time_axis(title: str, medium: Medium, span: str = "span") -> Spec:
    """The encoding of a field `x` whose ends are a parameter, so that a page can zoom."""
    axis = {"title": shown(title), "tickCount": expression(f"max(width / {7 * medium.font_size}, 4)")}
    return number("x", scale={"domain": expression(span), "nice": False, "zero": False}, axis=axis)


def event_layer(medium: Medium) -> Spec:
    """Dotted lines at the times in the dataset `events`."""
    colour = "#d6453c" if medium.is_page else "#4d4d4d"
    mark = {
        "type": "rule",
        "clip": True,
        "stroke": colour,
        "strokeDash": [2, 3],
        "strokeWidth": medium.line_width / 1.4,
    }
    return {"data": {"name": "events"}, "mark": mark, "encoding": {"x": number("time")}}
