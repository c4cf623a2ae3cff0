"""Fills the templates. A page holds its own style, script and data, and loads nothing."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from trainbed.report.charts import Chart

_HERE = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Cell:
    text: str
    href: str = ""
    action: Mapping[str, object] | None = None  # what a click selects: any of job, link and span
    colour: int | None = None
    warns: bool = False


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    numbers: range = range(0)  # the columns that are aligned right
    note: str = ""


@dataclass(frozen=True)
class Report:
    template: str
    title: str
    finding: str
    provenance: str  # how it was measured, which every figure repeats
    alarms: list[str]  # reasons not to trust it
    notes: list[str]
    facts: dict[str, str]
    settings: str
    tables: dict[str, Table]
    data: dict[str, Any]  # for the script
    figures: list[Chart] = field(default_factory=list)  # for a paper
    warnings: list[str] = field(default_factory=list)
    status: str | None = None  # a simulated schedule has none


def render(report: Report) -> str:
    data = json.dumps(report.data, default=vars, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    own = {name: Markup((_HERE / name).read_text(encoding="utf-8")) for name in ("page.css", "charts.js", "page.js")}
    return _TEMPLATES.get_template(report.template).render(vars(report) | {"data": Markup(data), "own": own})


def figure(value: float | None, digits: int = 4) -> str:
    """To so many digits, but never with an exponent."""
    if value is None:
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def milliseconds(seconds: float | None, digits: int = 4) -> str:
    return figure(None if seconds is None else 1000 * seconds, digits)
