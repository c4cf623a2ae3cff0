"""The Vega-Lite specification of lanes of bars."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from trainbed.report.charts.data import RUN_TIME, Lane, Timeline
from trainbed.report.charts.style import (
    Medium,
    Spec,
    event_layer,
    expression,
    legend_columns,
    number,
    parameters,
    shown,
    time_axis,
)


class _Look(NamedTuple):
    on_page: str
    on_paper: str  # these differ in lightness too
    above: int  # 1 if it fills the half of its lane above the middle
    below: int


class _Margin(NamedTuple):
    """Widths, as expressions."""

    whole: str
    for_lanes: str  # the rest is for their groups' labels


_LOOKS = {
    "compute": _Look("#9db7d5", "#c9d8ea", 1, 0),
    "forward": _Look("#6cc5b8", "#9bd8cf", 1, 0),
    "backward": _Look("#4f76a6", "#6488b8", 1, 0),
    "transfer": _Look("#e07b28", "#8a3800", 0, 1),
    "busy": _Look("#4f76a6", "#7f9dc4", 1, 0),
    "shared": _Look("#e07b28", "#8a3800", 0, 1),
    "sending": _Look("#4f76a6", "#7f9dc4", 1, 0),
    "receiving": _Look("#e07b28", "#8a3800", 0, 1),
    "decision": _Look("currentColor", "black", 1, 1),
    "store": _Look("#c9ced6", "#e3e3e3", 1, 1),
    "sampler": _Look("#a9d8f3", "#a9d8f3", 1, 1),
    "worker": _Look("#f3c969", "#e6a23c", 1, 1),
    "server": _Look("#8fd9c2", "#4fbf9c", 1, 1),
}
_ROLES = ("store", "sampler", "worker", "server")  # such a bar is a task, and has its number written on it
_ROOMY_LANES = 32


def timeline_spec(timeline: Timeline, medium: Medium) -> Spec:
    pitch = medium.font_size * (1.1 if len(timeline.lanes) > _ROOMY_LANES else 1.65)
    lanes = list(_lane_rows(timeline.lanes, pitch))
    rows = [row for lane, place in zip(timeline.lanes, lanes, strict=True) for row in _bar_rows(lane, place["y"])]
    kinds = [kind for kind in _LOOKS if any(row["kind"] == kind for row in rows)]
    height = round(lanes[-1]["y"] + pitch / 2)
    bars = [bar for lane in timeline.lanes for bar in lane.bars]
    span = [min(0, min((bar.start for bar in bars), default=0)), max((bar.end for bar in bars), default=0) or 1]
    x = time_axis(timeline.x_label or f"time ({timeline.unit})", medium)
    if set(kinds) & set(_ROLES):
        x["axis"] |= {"tickMinStep": 1, "format": "d"}
    y = number("y", scale={"domain": [height, 0], "nice": False}, axis=None)
    margin = _margin(lanes, medium)
    layers = [_bars(kinds, 0.45 * pitch, x, y, margin, medium), *_labels(lanes, y, margin, medium)]
    return {
        "datasets": {"lanes": lanes, "bars": rows},
        "params": parameters(span=span),
        "height": height,
        "layer": [*layers, event_layer(medium)] if timeline.zoom_group == RUN_TIME else layers,
    }


def _lane_rows(lanes: list[Lane], pitch: float) -> Iterator[Spec]:
    """`y` is a lane's middle, in pixels from the top."""
    gap = pitch / 2.5 if len(lanes) <= _ROOMY_LANES else 0
    top = 0.0
    for group, members in groupby(lanes, key=lambda lane: lane.group):
        for index, lane in enumerate(members):
            yield {
                "group": shown(group),
                "label": shown(lane.label),
                "y": round(top + pitch / 2, 1),
                "opens": not index,
            }
            top += pitch
        top += gap


def _bar_rows(lane: Lane, middle: float) -> Iterator[Spec]:
    """One row of lists for each kind, which is far smaller than a row for each bar."""
    for kind, look in _LOOKS.items():
        if bars := [bar for bar in lane.bars if bar.kind == kind]:
            yield {
                "kind": kind,
                "middle": middle,
                "above": look.above,
                "below": look.below,
                "starts": [bar.start for bar in bars],
                "ends": [bar.end for bar in bars],
                "shares": [bar.share for bar in bars],
                "texts": [shown(bar.text) for bar in bars],
            }


def _bars(kinds: list[str], half: float, x: Spec, y: Spec, margin: _Margin, medium: Medium) -> Spec:
    colours = [_LOOKS[kind].on_page if medium.is_page else _LOOKS[kind].on_paper for kind in kinds]
    legend = {
        "title": None,
        "symbolType": "square",
        "symbolStrokeWidth": 0,
        "columns": legend_columns(kinds, medium, margin.whole),
    }
    scale = {"domain": kinds, "range": colours}
    fill = {"field": "kind", "type": "nominal", "scale": scale, "legend": None if kinds == ["decision"] else legend}
    pixels = "(datum.end - datum.x) * width / (span[1] - span[0])"
    thinnest = medium.line_width * (1 if kinds == ["decision"] else 0.3)
    rectangle = {
        "type": "rect",
        "clip": True,
        # A gap parts two steps, and no bar is too thin to see.
        "x2Offset": expression(f"{pixels} > 4 && datum.share === 1 ? -0.7 : max({thinnest} - {pixels}, 0)"),
        "opacity": expression("datum.text ? 1 : 0.55"),  # merged steps have no text
        "stroke": medium.ink,
        "strokeWidth": expression("followed && datum.kind === 'busy' && datum.text === followed ? 1.5 : 0"),
    }
    corners = {"x": x, "x2": {"field": "end"}, "y": y, "y2": {"field": "bottom"}}
    layers: list[Spec] = [{"mark": rectangle, "encoding": corners | {"fill": fill}}]
    if set(kinds) & set(_ROLES):
        text = expression(f"{pixels} > {medium.text_width(3)} ? peek(split(datum.text, ' ')) : ''")
        mark = {"type": "text", "text": text, "color": "black", "dx": expression(f"{pixels} / 2")}
        layers.append({"mark": mark, "encoding": {"x": x, "y": y | {"field": "middle"}}})
    return {
        "data": {"name": "bars"},
        "transform": [
            {"flatten": ["starts", "ends", "shares", "texts"], "as": ["x", "end", "share", "text"]},
            {"filter": "datum.end >= span[0] && datum.x <= span[1]"},
            {"calculate": f"datum.middle - {half:.2f} * datum.above * datum.share", "as": "y"},
            {"calculate": f"datum.middle + {half:.2f} * datum.below * datum.share", "as": "bottom"},
        ],
        "layer": layers,
    }


def _margin(lanes: list[Spec], medium: Medium) -> _Margin:
    for_lanes = medium.text_width(max(len(lane["label"]) for lane in lanes) + 2)
    for_groups = medium.text_width(min(max(len(lane["group"]) for lane in lanes), 9) + 1)
    whole = f"max(margin, min({for_lanes + for_groups:.0f}, room / 2))"
    return _Margin(whole, f"min({for_lanes}, {whole} - {for_groups})")


def _labels(lanes: list[Spec], y: Spec, margin: _Margin, medium: Medium) -> Iterator[Spec]:
    """In the margin: each lane's own, and its group's further left."""
    own = {"align": "right", "dx": -medium.font_size / 2, "limit": expression(margin.for_lanes)}
    group = {
        "align": "left",
        "dx": expression(f"-{margin.whole}"),
        "limit": expression(f"{margin.whole} - {margin.for_lanes}"),
        "fontWeight": expression("datum.group === followed ? 'bold' : 'normal'"),
    }
    for field, test, look in ("group", "datum.opens", group), ("label", "true", own):
        yield {
            "data": {"name": "lanes"},
            "transform": [{"filter": test}],
            "mark": {"type": "text", "text": expression(f"datum.{field}"), **look},
            "encoding": {"x": {"value": 0}, "y": y},
        }
