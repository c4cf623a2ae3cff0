"""Prices from a CSV table: a row for each date, and a column for each instance or GPU type."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from trainbed.core.errors import InputError, suggest
from trainbed.core.spelling import with_month_number
from trainbed.core.units import parse_span
from trainbed.core.user_tables import Row, read_user_table
from trainbed.schedulers.broker.amounts import parse_dollars

_DATE = re.compile(r"(\d{1,4})([/.-])(\d{1,2})\2(\d{1,4})(?:[ T](\d{1,2}):(\d\d)(?::(\d\d))?)?")
DATE_ORDERS = ("mdy", "dmy")
_DEAREST_HOUR = 999  # dollars for an instance. It only tells decimals from thousands
_EARLIEST_DATE = 1e8  # seconds since 1970; anything less is a time since the first arrival


def read_price_table(path: Path, column: str, date_order: str | None = None) -> list[tuple[float, float]]:
    """(seconds, dollars an hour), in order of time. Dates count from 1970; other times begin at 0."""
    columns = {"time": ("date", "time", "timestamp"), "price": (column,)}
    rows = read_user_table(path, columns, most=("price", _DEAREST_HOUR))
    if not rows:
        raise InputError(f"{path}: it has no prices. Add a row below the headings.")
    prices: dict[float, float] = {}
    for row, time in zip(rows, _times(rows, date_order), strict=True):
        try:
            price = parse_dollars(row.quantity("price"))
        except ValueError as error:
            raise row.error(column, str(error)) from None
        if prices.setdefault(time, price) != price:
            raise row.error("date", f"'{row.cells['time']}' already has another price. Keep one of the two rows.")
    if 0 < min(prices) < _EARLIEST_DATE:
        raise InputError(f"{path}: it has no price to begin with. Add a row for '0h'.")
    return sorted(prices.items())


def read_instance(path: Path, instance: str) -> tuple[str, int]:
    """The GPU type of an instance, and how many it has."""
    columns = {"instance": ("instance", "instance type"), "type": ("GPU type",), "gpus": ("GPUs", "GPU count")}
    rows = read_user_table(path, columns)
    if not any(row.cells["instance"] for row in rows):
        raise InputError(f"{path}: it names no instances. Add a row for each below the headings.")
    own = [row for row in rows if row.cells["instance"].casefold() == instance.casefold()]
    if not own:
        raise InputError(f"{path}: it lacks '{instance}'. {suggest(instance, (row.cells['instance'] for row in rows))}")
    if other := next((row for row in own if _gpus(row) != _gpus(own[0])), None):
        raise other.error("instance", f"'{instance}' already has other GPUs. Keep one of the two rows.")
    return _gpus(own[0])


def _gpus(row: Row) -> tuple[str, int]:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[.,]0{1,2})?", row.cells["gpus"])
    if not match:
        raise row.error("GPUs", f"'{row.cells['gpus']}' is not a count. Write digits only, as in '4'.")
    return row.cells["type"], int(match[1])


def _times(rows: Sequence[Row], date_order: str | None) -> list[float]:
    readings = {order: [_time(row.cells["time"], order) for row in rows] for order in DATE_ORDERS}
    tried = [readings[date_order]] if date_order else list(readings.values())
    whole = [[time for time in times if time is not None] for times in tried if None not in times]
    if not whole:
        row = rows[max(times.index(None) for times in tried)]
        raise row.error("date", f"'{row.cells['time']}' is not a date or time. Write it as '2020-02-24' or '8h'.")
    if whole[0] != whole[-1]:
        row = next(row for row, one, other in zip(rows, *whole, strict=True) if one != other)
        problem = f"'{row.cells['time']}' could begin with the month or the day"
        raise row.error("date", f"{problem}. Add 'dates: mdy' or 'dates: dmy' beside `table`.")
    if min(whole[0]) < _EARLIEST_DATE < max(whole[0]):
        row = rows[whole[0].index(min(whole[0]))]
        raise row.error("date", f"'{row.cells['time']}' is far from the other rows. Give every row a date.")
    return whole[0]


def _time(text: str, order: str) -> float | None:
    text = with_month_number(text)
    try:
        if match := _DATE.fullmatch(text):
            first, second, third, *clock = (int(match[group] or 0) for group in (1, 3, 4, 5, 6, 7))
            if len(match[1]) == 4:
                year, month, day = first, second, third
            else:
                year = third + 2000 * (third < 100)
                month, day = (first, second) if order == "mdy" else (second, first)
            return datetime(year, month, day, clock[0], clock[1], clock[2], tzinfo=UTC).timestamp()
        if re.match(r"\d{4}-", text):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return parse_span(text)
    except ValueError:
        return None
