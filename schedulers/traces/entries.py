"""What every trace reader gives: rows in seconds, before speeds are attached."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from trainbed.core.units import SECOND, TIME_SPELLINGS, compound_span
from trainbed.core.user_tables import Row
from trainbed.core.wording import first_few
from trainbed.schedulers.cluster.jobs import Skipped

# In seconds. No job lasts months, so here `m` is minutes.
TIME_UNITS = {unit: nanoseconds / SECOND for unit, nanoseconds in TIME_SPELLINGS.items()} | {"m": 60.0}
NOTHING = {"", "-", "none", "None", "null", "NULL", "NA", "N/A", "n/a"}  # in a cell
_SMALLEST, _LARGEST = 1e-15, 1e15  # beyond them, a double cannot add it to a second
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_WITH_UNIT = re.compile(r"(.*\d)\s*([a-zµμ]+)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a terminal would act on them
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
_ZONE = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+][\d:]+)$")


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


class UnusableRowError(Exception):
    def __init__(self, reason: str, value: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.value = value


@dataclass
class Reading:
    format: str
    gpu: str | None  # where the format or the file says
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, rows: Iterable[Row], read: Callable[[Row], Entry]) -> None:
        for row in rows:
            try:
                if row.fault:
                    raise UnusableRowError(row.fault)
                entry = read(row)
                if not (entry.name + entry.model).isprintable():
                    entry = entry._replace(name=_CONTROL.sub(" ", entry.name), model=_CONTROL.sub(" ", entry.model))
                self.entries.append(entry)
            except UnusableRowError as fault:
                self.skipped.append(Skipped(row.place, row.cells.get("name", ""), fault.reason, fault.value[:80]))


def jobs_phrase(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def some(names: Iterable[str]) -> str:
    return first_few(sorted(set(names)), 6)


def amount(row: Row, column: str, text: str | None = None, *, may_be_zero: bool = False) -> float:
    cell = row.cells[column]
    try:
        value = float(cell) if text is None and cell.isdecimal() else row.number(column, text)
    except ValueError:
        raise UnusableRowError(f"{column} is not a number" if cell else f"{column} is empty", cell) from None
    if not _SMALLEST < value < _LARGEST and not (may_be_zero and value == 0):
        raise UnusableRowError(f"{column} is {_fault(value)}", cell)
    return value


def _fault(value: float) -> str:
    if math.isnan(value):
        return "not a number"
    if value > 0:
        return "too large" if value > 1 else "too small"
    return "negative" if value else "0"


def count(row: Row, column: str) -> int:
    cell = row.cells[column]
    if cell.isdecimal() and len(cell) < 15 and int(cell):
        return int(cell)
    value = amount(row, column)
    if not value.is_integer():
        raise UnusableRowError(f"{column} is not a whole number", row.cells[column])
    return int(value)


def gpu_count(row: Row, column: str = "gpus") -> int:
    if "0" in row.cells[column] and amount(row, column, may_be_zero=True) == 0:
        raise UnusableRowError("it asks for no GPUs")
    return count(row, column)


def span(row: Row, column: str, unit: float = 1, *, may_be_zero: bool = False) -> float:
    """Seconds, from a number of `unit`s, `90min`, `1h 30m` or `D-HH:MM:SS`."""
    cell = row.cells[column]
    if not cell.isdigit():
        if clock := _CLOCK.fullmatch(cell):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            return amount(row, column, f"{total:f}", may_be_zero=may_be_zero)
        compound = compound_span(cell)
        if compound is not None:
            return amount(row, column, f"{compound:f}", may_be_zero=may_be_zero)
        if (match := _WITH_UNIT.fullmatch(cell.lower())) and match[2] in TIME_UNITS:
            return amount(row, column, match[1], may_be_zero=may_be_zero) * TIME_UNITS[match[2]]
        if re.search(r"\d[:/]\d|\d\.\d+\.\d{4}", cell):
            raise UnusableRowError(f"{column} is not written as H:MM:SS or 2026-01-31T09:00:00", cell)
    return amount(row, column, may_be_zero=may_be_zero) * unit


def is_date(cell: str) -> bool:
    return _DATE.match(cell) is not None


def is_local_date(cell: str) -> bool:
    """A date with no time zone."""
    return is_date(cell) and not _ZONE.search(cell)


def written_date(row: Row, column: str) -> datetime:
    cell = row.cells[column]
    try:
        return datetime.fromisoformat(cell.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise UnusableRowError(f"{column} is not a date like 2026-01-31T09:00:00", cell) from None


def moment(row: Row, column: str, unit: float = 1, zone: tzinfo = UTC) -> float:
    """A span since the trace began, or an ISO 8601 date. `zone` is for a date that has none."""
    cell = row.cells[column]
    if not is_date(cell):
        return span(row, column, unit, may_be_zero=True)
    date = written_date(row, column)
    if date.tzinfo is None:
        date = date.replace(tzinfo=UTC if cell.endswith(" UTC") else zone)
    return date.timestamp()
