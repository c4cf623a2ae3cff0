"""Charts as files: figures for a paper, each with its data beside it, and sheets of plots."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.core.layout import CAPTIONS, file_name
from trainbed.core.tables import TableWriter
from trainbed.report.charts.converter import draw
from trainbed.report.charts.data import Chart, Map, Plot, Timeline
from trainbed.report.charts.specs import is_empty, paper_spec
from trainbed.report.charts.style import Spec
from trainbed.system.drafts import Drafts

_SVG_SIZE = re.compile(rb'width="([\d.]+)" height="([\d.]+)"')


def draft_figures(
    drafts: Drafts, charts: Sequence[Chart], provenance: str, folder: Path, suffix: str, status: str | None = None
) -> list[Path]:
    charts = [chart for chart in charts if not is_empty(chart)]
    stamp = "" if status in (None, "ok") else provenance
    written: list[Path] = []
    captions: dict[str, str] = {}
    for chart, drawing in zip(charts, draw([paper_spec(chart, stamp) for chart in charts], [suffix]), strict=True):
        name = file_name(chart.name)
        while name.lower() in map(str.lower, captions):  # different jobs can give the same file name
            name += "+"
        captions[name] = _caption(chart, provenance)
        figure, table = folder / f"{name}.{suffix}", folder / f"{name}.csv"
        drafts.write(figure, _in_points(drawing[suffix]) if suffix == "svg" else drawing[suffix])
        headings, *rows = _data(chart)
        _write_table(drafts.of(table), headings, rows, status)
        written += [figure, table]
    _write_table(drafts.of(folder / CAPTIONS), ["figure", "caption"], captions.items(), status)
    return [*written, folder / CAPTIONS]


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


def _in_points(svg: bytes) -> bytes:
    """So that it has the size of the PDF, whose unit is the point."""
    return _SVG_SIZE.sub(rb'width="\1pt" height="\2pt"', svg, count=1)


def _caption(chart: Chart, provenance: str) -> str:
    caption = f"{chart.title}. {provenance}. {chart.note}"
    if isinstance(chart, Map) or not chart.marks:
        return caption
    events = "; ".join(f"at {time:.6g} ms, {text}" for time, text in chart.marks)
    return f"{caption} Dotted lines: {events}."


def _write_table(path: Path, headings: Sequence[object], rows: Iterable[Sequence[object]], status: str | None) -> None:
    """It travels without its result, so every row has the status."""
    if status:
        headings = [*headings, "status"]
        rows = ([*row, status] for row in rows)
    TableWriter(path, list(map(str, headings))).add(rows)


def _data(chart: Chart) -> Iterator[Sequence[object]]:
    """What is drawn, under a row of headings."""
    if isinstance(chart, Map):
        yield "link", "load"
        yield from ((arm.port, arm.load) for arm in chart.arms)
    elif isinstance(chart, Timeline):
        yield "group", "lane", "kind", f"start ({chart.unit})", f"end ({chart.unit})", "share", "detail"
        yield from ((lane.group, lane.label, *bar) for lane in chart.lanes for bar in lane.bars)
    elif chart.ticks:
        yield "series", chart.x_label, chart.y_label, "low", "high", "detail"
        for series in chart.series:
            for x, *values in zip_longest(series.x, series.y, series.low or (), series.high or (), series.names):
                yield series.label, _tick_at(chart, x), *values
    else:
        yield "series", chart.x_label, chart.y_label
        yield from ((series.label, *point) for series in chart.series for point in zip(series.x, series.y, strict=True))


def _tick_at(plot: Plot, x: float) -> str:
    """Series may stand beside their tick."""
    distances = {label: abs(place - x) for place, label in plot.ticks}
    return min(distances, key=distances.__getitem__)
