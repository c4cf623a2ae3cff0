"""Dates as a spreadsheet saves them again, such as 31/01/2026 09:00, turned back into ISO 8601."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from trainbed.core.spelling import with_month_number
from trainbed.core.user_tables import Row

_SAMPLE_ROWS = 1000
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4})(?!\d)")
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d),? (\d\d?)(:\d\d(?::\d\d)?)(?: ?([ap])m)?", re.IGNORECASE)


def with_iso_dates(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[Row]:
    """InputError unless some day above 12 tells whether days or months come first."""
    first = list(islice(rest := iter(rows), _SAMPLE_ROWS))
    if not any(_YEAR_LAST.match(cell) or with_month_number(cell) != cell for _, _, cell in _cells(first, columns)):
        return chain(first, rest)
    every = [*first, *rest]
    is_day_first = _is_day_first(every, columns)
    return (
        row._replace(
            cells={key: _iso(cell, is_day_first) if key in columns else cell for key, cell in row.cells.items()}
        )
        for row in every
    )


def _cells(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[tuple[Row, str, str]]:
    return ((row, key, row.cells[key]) for row in rows if not row.fault for key in columns if key in row.cells)


def _is_day_first(rows: Sequence[Row], columns: Sequence[str]) -> bool:
    orders, doubt = set(), None
    for row, column, cell in _cells(rows, columns):
        if (match := _YEAR_LAST.match(cell)) and (one := int(match[1])) != (other := int(match[3])):
            doubt = doubt or (row, column, cell)
            if max(one, other) > 12:
                orders.add(one > 12)
    if doubt and len(orders) != 1:
        row, column, cell = doubt
        cause = "the file has dates of both kinds" if orders else f"'{cell}' could be either"
        raise row.error(column, f"a date may begin with the month or the day, and {cause}. Save dates as 2026-01-31.")
    return True in orders


def _iso(cell: str, is_day_first: bool) -> str:
    if match := _YEAR_LAST.match(cell):
        day, month = map(int, match.group(1, 3) if is_day_first else match.group(3, 1))
        cell = f"{match[4]}-{month:02}-{day:02}{cell[match.end() :]}"
    if not (clock := _CLOCK.fullmatch(cell := with_month_number(cell))):
        return cell
    hour = int(clock[2]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[2])
    return f"{clock[1]} {hour:02}{clock[3]}"
