"""Draws each scheme's slowdowns, with their intervals. Importing this loads matplotlib."""

import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainbed.report.run_findings import labelled
from trainbed.studies.compare.analysis import Analysis
from trainbed.studies.sweep.plots import STYLE
from trainbed.studies.sweep.wording import span

if TYPE_CHECKING:
    from trainbed.studies.compare.comparing import Comparison

_PANELS = {"slowdown": "mean slowdown of the jobs", "worst_slowdown": "slowdown of the worst job"}


def draw_plot(result: "Comparison", path: Path) -> None:
    footer = [line for text in _footnotes(result) for line in textwrap.wrap(text, 150)]
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(8, 1.7 + 0.4 * len(result.schemes) + 0.13 * len(footer)), layout="constrained")
        for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), _PANELS.items(), strict=True):
            _draw_panel(axes, result, key)
            axes.set_xlabel(title)
        figure.suptitle(
            f"Slowdown against each job alone under {result.alone_scheme}, measured on packets, {result.clock} clock\n"
            + ("Dots are seeds, and bars 95% intervals of their mean" if len(result.seeds) > 1 else "One seed only")
            + f"\nStatus: {result.status}"
        )
        figure.supxlabel("\n".join(footer), x=0.01, ha="left", fontsize=7)
        figure.savefig(path, dpi=130)


def _footnotes(result: "Comparison") -> list[str]:
    """A plot travels without its tables, so it carries their findings."""
    return [f"Warm-up left out: {span(result.warmup.values())} iterations a job.", *labelled(result.findings)]


def _draw_panel(axes: Axes, analysis: Analysis, key: str) -> None:
    labels = []
    for place, (name, scheme) in enumerate(analysis.schemes.items()):
        values = list(scheme.by_seed(key).values())
        labels.append(
            textwrap.fill(name, 30)
            + f"\n({len(values)} of {len(scheme.runs)} seeds)" * (len(values) < len(scheme.runs))
            + "\n(lower bound)" * bool(scheme.starved)
        )
        if found := scheme.figures[key]:
            axes.plot(values, [place + 0.2] * len(values), ".", color="0.6", markersize=4)
            axes.errorbar(found.mean, place, xerr=found.margin, marker=">" if scheme.starved else "o", capsize=4)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="x", alpha=0.3)
