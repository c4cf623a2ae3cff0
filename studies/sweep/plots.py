"""Draws iteration time against each varied key. Importing this loads matplotlib."""

import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from trainbed.core.layout import file_name
from trainbed.studies.batch.result import OVERALL_STATUS
from trainbed.studies.sweep.panels import Axis, Panel, make_axes, make_panels
from trainbed.studies.sweep.table import Row
from trainbed.studies.sweep.wording import warmup_left_out
from trainbed.system.drafts import Drafts

_PANELS_A_PAGE = 12
_MARKERS = "osD^vP*"
_DASHES = ("-", "--", ":", "-.")
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "axes.titlesize": 9}


def draw_plots(drafts: Drafts, rows: Sequence[Row], varied: Sequence[str], stem: Path) -> list[Path]:
    """Writes PNG and SVG files whose paths begin with `stem`."""
    paths: list[Path] = []
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG still has the text
        pages: Counter[str] = Counter()
        for axis in make_axes(rows, varied):
            panels, name = make_panels(rows, axis.key, varied), file_name(axis.key)
            for first in range(0, len(panels), _PANELS_A_PAGE):
                figure = _page(panels[first : first + _PANELS_A_PAGE], axis, rows)
                pages[name] += 1
                page = f"+{pages[name]}" if pages[name] > 1 else ""
                for suffix in ("png", "svg"):
                    paths.append(Path(f"{stem}{name}{page}.{suffix}"))
                    figure.savefig(drafts.of(paths[-1]), dpi=130)
    return paths


def _page(panels: Sequence[Panel], axis: Axis, rows: Sequence[Row]) -> Figure:
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(6.5, 4 * columns), 1.4 + 3 * lines), layout="constrained")
    styles: dict[str, dict[str, Any]] = {
        scheme: {
            "color": f"C{index % 10}",
            # Hollow and dashed, since schemes often coincide.
            "marker": _MARKERS[index % len(_MARKERS)],
            "fillstyle": "none",
            "linestyle": _DASHES[index % len(_DASHES)] if axis.numeric else "",
        }
        for index, scheme in enumerate(dict.fromkeys(row["scheme"] for row in rows))
    }
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(lines, columns, index + 1)
        _draw_times(axes, panel, axis, styles)
        _label(axes, panel, axis)
    clocks = " and ".join(sorted({row["clock"] for row in rows}))
    seeds = len({row["seed"] for row in rows})
    counted = f"up to {seeds}" if any(panel.left_out for panel in panels) else seeds
    spread = f"Mean of {counted} seeds; bars span the lowest and highest" if seeds > 1 else "One seed, so no spread"
    scaled = ", scaled" * any(str(row["scale"]) not in ("1", "None") for row in rows)
    about = f"{warmup_left_out(rows)} Status: {rows[0][OVERALL_STATUS]}"
    figure.suptitle(f"Iteration time, measured on packets, {clocks} clock{scaled}\n{spread}\n{about}")
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside lower center", ncols=min(len(styles), 4), frameon=False)
    return figure


def _draw_times(axes: Axes, panel: Panel, axis: Axis, styles: Mapping[str, Mapping[str, Any]]) -> None:
    for index, (scheme, style) in enumerate(styles.items()):
        # A value with no good run breaks the line: drawing across it would invent a measurement.
        times = [[1000 * time for time in panel.times.get(scheme, {}).get(v, [math.nan])] for v in axis.places]
        means = [mean(seeds) for seeds in times]
        bars = [mean(seeds) - min(seeds) for seeds in times], [max(seeds) - mean(seeds) for seeds in times]
        places = axis.places_of(index, len(styles))
        axes.errorbar(places, means, bars, capsize=4, **style)
        for value, place, height in zip(axis.places, places, means, strict=True):
            if (scheme, value) in panel.bounds:
                axes.annotate(">", (place, height), (-12, 0), textcoords="offset points", color=style["color"])


def _label(axes: Axes, panel: Panel, axis: Axis) -> None:
    title = textwrap.fill(panel.title, 48, max_lines=3)
    if panel.left_out:
        title += f"\n(left out: {panel.omissions})"
    if panel.bounds:
        title += "\n(> is a lower bound: the job starved)"
    axes.set_title(title)
    low, high = min(axis.places.values()), max(axis.places.values())
    if axis.logarithmic:
        axes.set_xscale("log")
        axes.set_xlim(low / 1.3, high * 1.3)
    else:
        margin = 0.06 * (high - low) if axis.numeric and high > low else 0.5
        axes.set_xlim(low - margin, high + margin)
    labels = [textwrap.fill(value, 24, max_lines=2) for value in axis.ticks]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 30 else {}
    axes.set_xticks(list(axis.ticks.values()), labels, **slant)
    axes.minorticks_off()
    axes.set_xlabel(axis.key + " (log scale)" * axis.logarithmic)
    axes.set_ylabel("mean iteration time (ms)")
    highest = max((max(seeds) for times in panel.times.values() for seeds in times.values()), default=0)
    axes.set_ylim(0, 1100 * highest or 1)
    axes.grid(alpha=0.3)
