"""Charts as files: figures for a paper, each with its data beside it, and sheets of plots."""

import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.core.layout import CAPTIONS, file_name
from trainbed.core.tables import TableWriter
from trainbed.report.charts.converter import draw
from trainbed.report.charts.maps import Map
from trainbed.report.charts.plots import Plot
from trainbed.report.charts.style import CONFIG, RUN_TIME, Spec, parameters, shown
from trainbed.report.charts.timelines import Timeline
from trainbed.system.drafts import Drafts

Chart = Plot | Timeline | Map

_COLUMN_POINTS = 240  # 3.33 inches
_FIGURE_PIXELS = 375  # scaled to a column, which leaves its text at 7 points
_PANEL_PIXELS, _PANEL_CHARACTERS = 340, 64


def draft_figures(
    drafts: Drafts,
    charts: Sequence[Chart],
    folder: Path,
    suffix: str,
    provenance: str,
    status: str | None,
    events: Mapping[float, str],
) -> list[Path]:
    """`events` are by their time in ms."""
    charts = [chart for chart in charts if not chart.is_empty]
    specs = [paper_spec(chart, "" if status in (None, "ok") else provenance, events) for chart in charts]
    dotted = "; ".join(f"at {time:.6g} ms, {text}" for time, text in events.items())
    written: list[Path] = []
    captions: dict[str, str] = {}
    for chart, drawing in zip(charts, draw(specs, [suffix], _COLUMN_POINTS), strict=True):
        name = file_name(chart.name)
        while name.lower() in map(str.lower, captions):  # different jobs can give the same file name
            name += "+"
        captions[name] = f"{chart.title}. {provenance}. {chart.note}"
        if events and chart.zoom_group == RUN_TIME:
            captions[name] += f" Dotted lines: {dotted}."
        written.append(drafts.write(folder / f"{name}.{suffix}", drawing[suffix]))
        written.append(_draft_table(drafts, folder / f"{name}.csv", chart.rows(), status))
    return [*written, _draft_table(drafts, folder / CAPTIONS, [("figure", "caption"), *captions.items()], status)]


def _draft_table(drafts: Drafts, path: Path, table: Iterable[Sequence[object]], status: str | None) -> Path:
    """It travels without its result, so every row has the status."""
    headings, *rows = table
    if status:
        headings, rows = [*headings, "status"], [[*row, status] for row in rows]
    TableWriter(drafts.of(path), list(map(str, headings))).add(rows)
    return path


def paper_spec(chart: Chart, stamp: str = "", events: Iterable[float] = ()) -> Spec:
    """With no title or caption, which a paper sets itself. A `stamp` is a warning that must travel with it."""
    spec = chart.spec(on_paper=True)
    spec["params"] += parameters(room=_FIGURE_PIXELS, margin=56, followed="")
    spec["datasets"]["events"] = [{"time": time} for time in events]
    if stamp:
        spec["title"] = {"text": stamp, "orient": "bottom", "anchor": "end", "color": "#b3261e", "fontSize": 11}
    return spec | {"config": CONFIG, "width": _FIGURE_PIXELS, "autosize": {"type": "fit-x", "contains": "padding"}}


def try_draft_sheets(drafts: Drafts, sheets: Mapping[str, Spec], folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """`sheets` are by file name, less the suffix. Without them, the results that they show are still saved."""
    try:
        drawings = draw(list(sheets.values()), suffixes)
    except MachineError as error:
        print(f"trainbed: no plot is drawn. {error}", file=sys.stderr)
        return []
    return [
        drafts.write(folder / f"{name}.{suffix}", drawing[suffix])
        for name, drawing in zip(sheets, drawings, strict=True)
        for suffix in suffixes
    ]


def sheet_spec(plots: Sequence[Plot], heading: Sequence[str], footnotes: Sequence[str] = ()) -> Spec:
    """For a file that travels by itself, and so has each plot's title and note, and says how they were measured."""
    columns = 2 if len(plots) == 4 else min(len(plots), 3)
    own_legends = {"scale": dict.fromkeys(("stroke", "strokeDash", "shape"), "independent")}
    grid: Spec = {"concat": [], "columns": columns, "spacing": 28, "resolve": own_legends}
    sheet: Spec = {"config": CONFIG, "padding": 12, "params": parameters(room=_PANEL_PIXELS, margin=0), "datasets": {}}
    for index, plot in enumerate(plots):
        panel = plot.spec(on_paper=True, suffix=str(index))
        sheet["params"] += panel.pop("params")
        sheet["datasets"] |= panel.pop("datasets")
        about = {"text": _lines([plot.title], 52), "subtitle": _lines([plot.note], _PANEL_CHARACTERS) or ""}
        grid["concat"].append(panel | {"title": about, "width": _PANEL_PIXELS})
    line = max(_PANEL_CHARACTERS * columns + 16, 90)
    if footnotes:
        look = {"orient": "bottom", "offset": 16, "fontSize": 10, "fontWeight": "normal"}
        grid["title"] = {"text": _lines(footnotes, line), **look}
    title = {"text": shown(heading[0]), "subtitle": _lines(heading[1:], line), "fontSize": 14, "offset": 16}
    return sheet | {"title": title, "vconcat": [grid]}


def _lines(texts: Sequence[str], width: int) -> list[str]:
    return [shown(line) for text in texts for line in textwrap.wrap(text, width)]
