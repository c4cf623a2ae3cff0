"""What every trace reader gives: rows in seconds, before speeds are attached."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from trainbed.core.dates import parse_date
from trainbed.core.errors import InputError
from trainbed.core.units import SECOND, TIME_SPELLINGS, compound_span
from trainbed.core.user_tables import Row
from trainbed.core.wording import first_few
from trainbed.schedulers.cluster.jobs import Skipped

# In seconds. No job lasts months, so here `m` is minutes.
TIME_UNITS = {unit: nanoseconds / SECOND for unit, nanoseconds in TIME_SPELLINGS.items()} | {"m": 60.0}
NOTHING = {"", "-", "none", "None", "null", "NULL", "NA", "N/A", "n/a"}  # in a cell
_SMALLEST, _LARGEST = 1e-15, 1e15  # beyond them, a double cannot add it to a second
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_WITH_UNIT = re.compile(r"(?P<number>.*\d)\s*(?P<unit>[a-zµμ]+)")
_CLOCK_OR_DATE = re.compile(r"\d[:/]\d|\d\.\d+\.\d{4}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a terminal would act on them


class Entry(NamedTuple):
    place: str
    name: str
    arrival: float
    gpus: int
    model: str = ""
    duration: float | None = None
    iterations: float | None = None
    batch: int | None = None
    deadline: float | None = None
    budget: float | None = None
    gpu: str | None = None
    data_bytes: float | None = None


class UnusableRowError(InputError):
    """A trace skips such a row. A throughput table is refused, as every job of the row's model would change speed."""

    def __init__(self, row: Row | Entry, reason: str, value: str = "") -> None:
        shown = f" ({value!r})" if value else ""
        super().__init__(f"{row.place}: {reason}{shown}. Correct or remove the row.")
        self.reason = reason
        self.value = value


@dataclass
class ParsedTrace:
    format: str
    gpu: str | None  # where the format or the file says
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, rows: Iterable[Row], read: Callable[[Row], Entry]) -> None:
        for row in rows:
            try:
                if row.fault:
                    raise UnusableRowError(row, row.fault)
                entry = read(row)
                if not (entry.name + entry.model).isprintable():
                    entry = entry._replace(name=_CONTROL.sub(" ", entry.name), model=_CONTROL.sub(" ", entry.model))
                self.entries.append(entry)
            except UnusableRowError as fault:
                self.skipped.append(Skipped(row.place, row.cells.get("name", ""), fault.reason, fault.value[:80]))


def few_names(names: Iterable[str]) -> str:
    return first_few(sorted(set(names)), 6)


def amount(row: Row, column: str, text: str | None = None, *, may_be_zero: bool = False) -> float:
    cell = row.cells[column]
    try:
        value = row.number(column, text)
    except ValueError:
        raise UnusableRowError(row, f"{column} is not a number" if cell else f"{column} is empty", cell) from None
    if not _SMALLEST < value < _LARGEST and not (may_be_zero and value == 0):
        raise UnusableRowError(row, f"{column} is {_fault(value)}", cell)
    return value


def _fault(value: float) -> str:
    if math.isnan(value):
        return "not a number"
    if value > 0:
        return "too large" if value > 1 else "too small"
    return "negative" if value else "0"


def count(row: Row, column: str) -> int:
    value = amount(row, column)
    if not value.is_integer():
        raise UnusableRowError(row, f"{column} is not a whole number", row.cells[column])
    return int(value)


def span(row: Row, column: str, unit: float = 1, *, may_be_zero: bool = False) -> float:
    """Seconds, from a number of `unit`s, `90min`, `1h 30m` or `D-HH:MM:SS`."""
    cell = row.cells[column]
    if cell.isdigit():
        return amount(row, column, may_be_zero=may_be_zero) * unit
    seconds = compound_span(cell)
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        seconds += ((days * 24 + hours) * 60 + minutes) * 60
    if seconds is not None:
        return amount(row, column, f"{seconds:f}", may_be_zero=may_be_zero)
    match = _WITH_UNIT.fullmatch(cell.lower())
    if match and match["unit"] in TIME_UNITS:
        return amount(row, column, match["number"], may_be_zero=may_be_zero) * TIME_UNITS[match["unit"]]
    if _CLOCK_OR_DATE.search(cell):
        raise UnusableRowError(row, f"{column} is not written as H:MM:SS or 2026-01-31T09:00:00", cell)
    return amount(row, column, may_be_zero=may_be_zero) * unit


def date(row: Row, column: str, order: str) -> datetime:
    try:
        return parse_date(row.cells[column], order)
    except ValueError:
        raise UnusableRowError(row, f"{column} is not a date like 2026-01-31T09:00:00", row.cells[column]) from None
