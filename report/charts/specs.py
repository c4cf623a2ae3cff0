"""Whole Vega-Lite specifications: of one chart, or of a sheet of plots."""

import textwrap
from collections.abc import Sequence

from trainbed.report.charts.data import Chart, Map, Plot, Timeline
from trainbed.report.charts.maps import map_spec
from trainbed.report.charts.plots import plot_spec
from trainbed.report.charts.style import PANEL, PAPER, Medium, Spec, config, parameters, shown
from trainbed.report.charts.timelines import timeline_spec

_PANEL_CHARACTERS = 64


def is_empty(chart: Chart) -> bool:
    if isinstance(chart, Plot):
        return not any(series.x for series in chart.series)
    if isinstance(chart, Timeline):
        return not any(lane.bars for lane in chart.lanes)
    return not chart.arms


def chart_spec(chart: Chart, medium: Medium) -> Spec:
    """It lacks what `shared_spec` has, which a page holds only once."""
    if isinstance(chart, Plot):
        return plot_spec(chart, medium)
    if isinstance(chart, Timeline):
        return timeline_spec(chart, medium)
    return map_spec(chart, medium)


def shared_spec(medium: Medium) -> Spec:
    """`room` is the width of the whole chart, and `followed` the job that is chosen on a page."""
    return {
        "config": config(medium),
        "width": medium.width,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "params": parameters(room=medium.width, margin=medium.margin, followed=""),
    }


def paper_spec(chart: Chart, stamp: str = "") -> Spec:
    """With no title or caption, which a paper sets itself. A `stamp` is a warning that must travel with it."""
    own, shared = chart_spec(chart, PAPER), shared_spec(PAPER)
    spec: Spec = own | shared | {"params": [*shared["params"], *own["params"]]}
    if not isinstance(chart, Map):
        spec["datasets"]["events"] = [{"time": mark.time} for mark in chart.marks]
    if stamp:
        look = {"orient": "bottom", "anchor": "end", "color": "#b3261e", "fontSize": PAPER.font_size}
        spec["title"] = {"text": stamp, **look}
    return spec


def sheet_spec(plots: Sequence[Plot], heading: Sequence[str], footnotes: Sequence[str] = ()) -> Spec:
    """For a file that travels by itself, and so has each plot's title and note, and says how they were measured."""
    columns = 2 if len(plots) == 4 else min(len(plots), 3)
    params, panels = parameters(room=PANEL.width, margin=0), []
    datasets: Spec = {}
    for index, plot in enumerate(plots):
        panel = plot_spec(plot, PANEL, suffix=str(index))
        params += panel.pop("params")
        datasets |= panel.pop("datasets")
        about = {"text": _lines([plot.title], 52)}
        if plot.note:
            about["subtitle"] = _lines([plot.note], _PANEL_CHARACTERS)
        panels.append(panel | {"title": about, "width": PANEL.width})
    own_legends = dict.fromkeys(("stroke", "strokeDash", "fill", "shape"), "independent")
    grid = {"concat": panels, "columns": columns, "spacing": 28, "resolve": {"scale": own_legends}}
    line = max(_PANEL_CHARACTERS * columns + 16, 90)
    if footnotes:
        look = {"orient": "bottom", "offset": 16, "fontSize": PANEL.font_size - 1, "fontWeight": "normal"}
        grid["title"] = {"text": _lines(footnotes, line), **look}
    title = {"text": shown(heading[0]), "subtitle": _lines(heading[1:], line), "fontSize": 14, "offset": 16}
    return {
        "config": config(PANEL),
        "padding": 12,
        "params": params,
        "datasets": datasets,
        "title": title,
        "vconcat": [grid],
    }


def _lines(texts: Sequence[str], width: int) -> list[str]:
    return [shown(line, width) for text in texts for line in textwrap.wrap(text, width)]
