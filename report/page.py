"""What a page says, as plain data, and how its numbers are written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainbed.report.charts.data import Chart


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
    provenance: str  # how it was measured, which every caption repeats
    alarms: list[str]  # reasons not to trust it
    notes: list[str]
    facts: dict[str, str]
    settings: str
    tables: dict[str, Table]
    data: dict[str, Any]  # for the script
    figures: list[Chart] = field(default_factory=list)  # for a paper
    warnings: list[str] = field(default_factory=list)
    status: str | None = None  # a simulated schedule has none


def figure(value: float | None, digits: int = 4) -> str:
    """To so many digits, but never with an exponent."""
    if value is None:
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def milliseconds(seconds: float | None, digits: int = 4) -> str:
    return figure(None if seconds is None else 1000 * seconds, digits)
