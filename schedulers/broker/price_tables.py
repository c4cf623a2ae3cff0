"""Prices from a CSV table: a row for each date, and a column for each instance or GPU type."""

import re
from contextlib import suppress
from pathlib import Path

from trainbed.core.dates import date_order, parse_date, timestamp
from trainbed.core.errors import InputError, suggest
from trainbed.core.units import parse_span
from trainbed.core.user_tables import Row, read_user_table
from trainbed.schedulers.broker.amounts import parse_dollars
from trainbed.schedulers.traces.entries import count

_SHORT_YEAR = re.compile(r"^(\d\d?[/.-]\d\d?[/.-])(?=\d\d(?!\d))")  # as in 2/24/20
_DEAREST_HOUR = 999  # dollars for an instance. It only tells decimals from thousands
_EARLIEST_DATE = 1e8  # seconds since 1970; anything less is a time since the first arrival


def read_price_table(path: Path, column: str, order: str | None = None) -> list[tuple[float, float]]:
    """(seconds, dollars an hour), in order of time. Dates count from 1970; other times begin at 0."""
    columns = {"date": ("date", "time", "timestamp"), "price": (column,)}
    rows = read_user_table(path, columns, most=("price", _DEAREST_HOUR))
    if not rows:
        raise InputError(f"{path}: it has no prices. Add a row below the headings.")
    order = order or date_order(rows, ["date"], "Add 'dates: mdy' or 'dates: dmy' beside `table`.")
    times = [_time(row, order) for row in rows]
    if min(times) < _EARLIEST_DATE < max(times):
        row = rows[times.index(min(times))]
        raise row.error("date", f"'{row.cells['date']}' is far from the other rows. Give every row a date.")
    if 0 < min(times) < _EARLIEST_DATE:
        raise InputError(f"{path}: it has no price to begin with. Add a row for '0h'.")
    prices: dict[float, float] = {}
    for row, time in zip(rows, times, strict=True):
        try:
            price = parse_dollars(row.quantity("price"))
        except ValueError as error:
            raise row.error(column, str(error)) from None
        if prices.setdefault(time, price) != price:
            raise row.error("date", f"'{row.cells['date']}' already has another price. Keep one of the two rows.")
    return sorted(prices.items())


def _time(row: Row, order: str) -> float:
    cell = row.cells["date"]
    with suppress(ValueError):
        return timestamp(parse_date(_SHORT_YEAR.sub(r"\g<1>20", cell), order))
    with suppress(ValueError):
        return parse_span(cell)
    raise row.error("date", f"'{cell}' is not a date or time. Write it as '2020-02-24' or '8h'.")


def read_instance(path: Path, instance: str) -> tuple[str, int]:
    """The GPU type of an instance, and how many it has."""
    columns = {"instance": ("instance", "instance type"), "type": ("GPU type",), "GPUs": ("GPUs", "GPU count")}
    rows = read_user_table(path, columns)
    if not any(row.cells["instance"] for row in rows):
        raise InputError(f"{path}: it names no instances. Add a row for each below the headings.")
    own = [row for row in rows if row.cells["instance"].casefold() == instance.casefold()]
    if not own:
        raise InputError(f"{path}: it lacks '{instance}'. {suggest(instance, (row.cells['instance'] for row in rows))}")
    gpus = own[0].cells["type"], count(own[0], "GPUs")
    for row in own:
        if (row.cells["type"], count(row, "GPUs")) != gpus:
            raise row.error("instance", f"'{instance}' already has other GPUs. Keep one of the two rows.")
    return gpus
