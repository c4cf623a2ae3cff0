"""What a page says, as plain data, and how its numbers are written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trainbed.core.findings import Finding

if TYPE_CHECKING:
    from trainbed.report.charts.files import Chart


@dataclass(frozen=True)
class Cell:
    text: str
    href: str = ""
    action: Mapping[str, object] | None = None  # what a click selects: any of job, link and span
    colour: int | None = None
    warns: bool = False

    def __str__(self) -> str:
        return self.text


Cells = list[Cell | str]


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
    headline: str
    source: str  # how it was measured
    findings: Sequence[Finding]
    facts: dict[str, str]
    tables: dict[str, Table]
    data: dict[str, Any]  # for the script. Its `charts` are by the id of the element that holds them
    figures: Sequence["Chart"]  # for a paper
    status: str | None = None  # a simulated schedule has none
    shortfall: str = ""  # what did not finish
    settings: str = ""
    events: dict[float, str] = field(default_factory=dict)  # the experiment's, by their time in ms

    @property
    def provenance(self) -> str:
        """Every caption repeats it."""
        return self.source if self.status in (None, "ok") else f"{self.source} ({self.status})"


def figure(value: float | None, digits: int = 4) -> str:
    """To so many digits, but never with an exponent."""
    if value is None:
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def milliseconds(seconds: float | None, digits: int = 4) -> str:
    return figure(None if seconds is None else 1000 * seconds, digits)
