"""Draws figures for a paper's column, each with its data beside it. Importing this loads matplotlib."""

import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from trainbed.core.layout import CAPTIONS, file_name
from trainbed.core.tables import TableWriter
from trainbed.report.charts import Chart, Map, Placement, Plot, Timeline
from trainbed.system.drafts import Drafts

_COLUMN_INCHES = 3.33
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3, the default
    "svg.fonttype": "none",
    "svg.hashsalt": "trainbed",
    "font.size": 7,
    "axes.titlesize": 7,
    "legend.fontsize": 6.5,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 0.8,
    "lines.markersize": 3,
    "lines.markeredgewidth": 0.6,
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b4559a", "#e69f00", "#56b4e9", "#6b4fbb", "#7a6a1f")
_DASHES = ("-", (0, (3, 1)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 2)))
_MARKERS = "os^Dvx+P*"
_FILLS = {"compute": "#c9d8ea", "backward": "#7f9dc4", "transfer": "#8a3800", "decision": "black"}  # light to dark
_FILLS |= {"busy": "#7f9dc4", "shared": "#8a3800"}
_ROLES = {"store": "0.85", "sampler": "#56b4e9", "worker": "#8a3800", "server": "#009e73"}
_LOADS = LinearSegmentedColormap.from_list("load", ["#fec44f", "#fd8d3c", "#e31a1c", "#67001f"])  # all show on white
_MOST_KEYS, _MOST_TICKS = 12, 20


def draft_figures(
    drafts: Drafts, charts: Sequence[Chart], provenance: str, folder: Path, suffix: str, status: str | None = None
) -> list[Path]:
    written: list[Path] = []
    captions: dict[str, str] = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG and the data still have the text
        for chart in charts:
            headings, *rows = _data(chart)
            if not rows:
                continue
            name = file_name(chart.name)
            while name.lower() in map(str.lower, captions):  # different jobs can give the same file name
                name += "+"
            captions[name] = f"{chart.title}. {provenance}. {chart.note}"
            if marks := getattr(chart, "marks", ()):
                captions[name] += f" Dotted lines: {'; '.join(f'at {time:.6g} ms, {text}' for time, text in marks)}."
            drawing, table = folder / f"{name}.{suffix}", folder / f"{name}.csv"
            undated = {"Date" if suffix == "svg" else "CreationDate": None}
            _draw(chart, provenance).savefig(drafts.of(drawing), metadata=undated)
            _write_table(drafts.of(table), headings, rows, status)
            written += [drawing, table]
    _write_table(drafts.of(folder / CAPTIONS), ["figure", "caption"], captions.items(), status)
    return [*written, folder / CAPTIONS]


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
    elif isinstance(chart, Placement):
        yield "host", "resources", "tasks", "sending (ms)", "receiving (ms)"
        for name, about, tasks, *times in chart.hosts:
            yield name, about, ", ".join(map(" ".join, tasks)), *times
    elif isinstance(chart, Timeline):
        yield "group", "lane", "kind", f"start ({chart.unit})", f"end ({chart.unit})", "share", "detail"
        yield from ((lane.group, lane.label, *bar) for lane in chart.lanes for bar in lane.bars)
    elif chart.ticks:
        yield "series", chart.x_label, chart.y_label, "low", "high"
        for series in chart.series:
            ends = (end or [None] * len(series.x) for end in (series.low, series.high))
            for x, *values in zip(series.x, series.y, *ends, strict=True):
                yield series.label, min(chart.ticks, key=lambda tick: abs(tick[0] - x))[1], *values
    else:
        yield "series", chart.x_label, chart.y_label
        yield from ((series.label, *point) for series in chart.series for point in zip(series.x, series.y, strict=True))


def _draw(chart: Chart, provenance: str) -> Figure:
    height = 0.9 + 0.12 * len(chart.lanes) if isinstance(chart, Timeline) else 2.2
    height = 0.9 + 0.2 * len(chart.hosts) if isinstance(chart, Placement) else height
    figure = Figure(figsize=(_COLUMN_INCHES, height), layout="constrained")
    axes = figure.add_subplot()
    if isinstance(chart, Map):
        _draw_map(figure, axes, chart)
    else:
        if isinstance(chart, Placement):
            keys = _draw_placement(axes, chart)
        else:
            keys = _draw_timeline(axes, chart) if isinstance(chart, Timeline) else _draw_plot(axes, chart)
            for mark in chart.marks:
                axes.axvline(mark.time, color="0.3", linestyle=":", linewidth=0.6)
        if 0 < len(keys) <= _MOST_KEYS:
            labels = [_short(label, 40) for _, label in keys]
            columns = min(max(54 // (max(map(len, labels)) + 7), 1), 4)
            figure.set_figheight(height + 0.13 * (len(keys) // columns))
            spacing: dict[str, Any] = {"frameon": False, "columnspacing": 1, "handletextpad": 0.4, "borderpad": 0}
            figure.legend([handle for handle, _ in keys], labels, loc="outside upper center", ncols=columns, **spacing)
    figure.supxlabel(textwrap.fill(f"{chart.title}. {provenance}.", 80), fontsize=5, color="0.35")
    return figure


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _draw_plot(axes: Axes, plot: Plot) -> list[tuple[Any, str]]:
    keys = []
    for series in plot.series:
        y, index = np.array(series.y, dtype=float), series.colour or 0
        style: dict[str, Any] = {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}
        if series.colour is None:
            style = {"color": "black" if series.style == "limit" else "0.7"}
        if series.style in ("step", "limit"):
            style["drawstyle"] = "steps-post"
        if series.style == "limit":
            style["linestyle"] = (0, (6, 3))
        if series.style in ("marked", "dots"):
            style |= {"marker": _MARKERS[index % len(_MARKERS)], "fillstyle": "none"}
            style |= {"linestyle": ""} if series.style == "dots" else {"markevery": len(y) // 25 + 1}
        keys.append((axes.plot(series.x, y, **style)[0], series.label))
        if series.low and series.high:
            bars = np.abs(np.array([series.low, series.high], dtype=float) - y)
            axes.errorbar(series.x, y, bars, fmt="none", color=style["color"], capsize=2, elinewidth=0.6)
    if plot.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
    if plot.ticks:
        labels = [_short(label, 18) for _, label in plot.ticks]
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > 40 else {}
        stride = len(labels) // _MOST_TICKS + 1
        axes.set_xticks([place for place, _ in plot.ticks][::stride], labels[::stride], **slant)
        axes.margins(x=0.15)
    elif not plot.log_x:
        axes.set_xlim(left=0)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    if plot.from_zero:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.grid(axis="y", color="0.9", linewidth=0.4)
    return keys


def _draw_timeline(axes: Axes, timeline: Timeline) -> list[tuple[Any, str]]:
    boxes: dict[str, list[list[tuple[float, float]]]] = {}
    for row, lane in enumerate(timeline.lanes):
        for kind, start, end, share, _ in lane.bars:
            edge = row + 0.42 * share * (1 if kind in ("transfer", "shared") else -1)
            base = row + 0.42 * (kind == "decision")
            boxes.setdefault(kind, []).append([(start, base), (end, base), (end, edge), (start, edge)])
    keys = []
    for kind in (kind for kind in _FILLS if kind in boxes):
        outline = 0.5 if kind == "decision" else 0
        bars = PolyCollection(boxes[kind], facecolors=_FILLS[kind], edgecolors=_FILLS[kind], linewidths=outline)
        keys.append((axes.add_collection(bars), kind))
    axes.autoscale_view()
    axes.set_yticks(range(len(timeline.lanes)), [f"{_short(lane.group, 12)} {lane.label}" for lane in timeline.lanes])
    axes.tick_params(axis="y", length=0, labelsize=6)
    axes.set(
        xlabel=f"time ({timeline.unit})", xlim=(min(0, axes.dataLim.x0), None), ylim=(len(timeline.lanes) - 0.4, -0.6)
    )
    return [key for key in keys if key[1] != "decision"]


def _draw_placement(axes: Axes, placement: Placement) -> list[tuple[Any, str]]:
    """A bar for each host, with a cell for each task."""
    keys = {}
    for row, host in enumerate(placement.hosts):
        for place, (role, _) in enumerate(host.tasks):
            keys[role] = axes.barh(row, 0.9, 0.7, place + 0.05, color=_ROLES[role])
    axes.set_yticks(
        range(len(placement.hosts)), [f"{host.name}, {host.about.split(',')[0]}" for host in placement.hosts]
    )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="tasks", xlim=(0, None), ylim=(len(placement.hosts) - 0.4, -0.6))
    return [(keys[role], role) for role in _ROLES if role in keys]


def _draw_map(figure: Figure, axes: Axes, network: Map) -> None:
    loads = np.array([100 * arm.load for arm in network.arms])
    segments = [list(zip(arm.x, arm.y, strict=True)) for arm in network.arms]
    axes.add_collection(LineCollection(segments, colors="0.85", linewidths=0.3))
    scale, widths = Normalize(0, 100 * network.top_load), (loads > 0) * (0.5 + 0.013 * loads / network.top_load)
    lines = LineCollection(segments, array=loads, cmap=_LOADS, norm=scale, linewidths=widths)
    figure.colorbar(axes.add_collection(lines), label="load (% of the link's rate)", aspect=30)
    for tier in {node.y for node in network.nodes}:
        nodes = [node for node in network.nodes if node.y == tier]
        if len(nodes) * max(len(node.name) for node in nodes) > 48:
            axes.plot([node.x for node in nodes], [tier] * len(nodes), "s", color="0.3", markersize=1)
            continue
        for node in nodes:
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0.3}
            axes.text(node.x, node.y, node.name, fontsize=4.5, ha="center", va="center", bbox=box)
    axes.autoscale_view()
    axes.set_xlim(0, 1)
    axes.set_axis_off()
