"""Rows that give the columns' units, as spreadsheets and loggers write them below the headings."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trainbed.core.user_tables import Row
from trainbed.schedulers.traces.entries import NOTHING, TIME_UNITS

_AROUND_A_UNIT = re.compile(r"^[\s#(\[]*(?:in )?|[\s.)\]]*$")
_DIGIT = re.compile(r"\d")


def has_no_times(row: Row, columns: Iterable[str]) -> bool:
    return not _DIGIT.search("".join([row.cells[column] for column in columns]))


def unit_text(row: Row, column: str) -> str:
    """`min` from `[min]` or `in min`."""
    return _AROUND_A_UNIT.sub("", row.cells[column])


def unit_below(top: Sequence[Row], column: str, is_needed: bool) -> float | None:
    """In seconds, from the rows of words above the first job. Where one `is_needed`, no other word may stand there."""
    for row in top:
        if unit := _unit(row, column):
            return unit
    for row in top:
        if is_needed and not row.fault and row.cells[column] not in NOTHING:
            problem = f"'{row.cells[column]}' is neither a time nor a unit of time."
            raise row.error(column, f"{problem} Write s, min, h or d there, or remove the row.")
    return None


def without_units_rows(rows: Iterable[Row], units: Mapping[str, float]) -> Iterator[Row]:
    """One may come again where files were joined, and has to agree."""
    for row in rows:
        if not has_no_times(row, units) or not any(_unit(row, column) for column in units):
            yield row
            continue
        for column, unit in units.items():
            if _unit(row, column) not in (None, unit):
                problem = f"'{row.cells[column]}' is not the unit of the heading or the rows above."
                raise row.error(column, f"{problem} Give the column one unit, or write each cell as in '90min'.")


def _unit(row: Row, column: str) -> float | None:
    return TIME_UNITS.get(unit_text(row, column).lower())
