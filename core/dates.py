"""Dates as people and spreadsheets write them: ISO 8601, `31/01/2026 09:00` or `Jan 31, 2026 9:00 AM`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, tzinfo
from functools import lru_cache
from itertools import product

from trainbed.core.user_tables import Row

DATE_ORDERS = {"mdy": "%m %d %Y", "dmy": "%d %m %Y"}
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d")
_DAY = re.compile(
    r"\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{4}|(?:\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,?)[ -]\d{4}"
)
_CLOCK = r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)?(?: ?(?P<half_day>[AaPp])[Mm])?"
_ZONE = r" ?(?P<offset>Z|[-+]\d[\d:]+)"
_DATE = re.compile(rf"(?P<day>{_DAY.pattern})(?:(?:T|,? ){_CLOCK}(?:{_ZONE})?)?(?P<utc> UTC)?")


def is_date(text: str) -> bool:
    """Whether it begins as a date does. With a year of two digits it is none, as that could stand first or last."""
    return _DAY.match(text) is not None


def parse_date(text: str, order: str) -> datetime:
    """ValueError if it is no date. So is 01/02/2026, unless `order` is one of DATE_ORDERS."""
    if text[4:5] == "-" and text[16:17] == ":":  # without seconds, it would take 15.30 for 0.3 s past three
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    match = _DATE.fullmatch(text)
    if not match:
        raise ValueError(text)
    parts = match.groupdict("")
    hour = int(parts["hour"] or 0)
    if parts["half_day"]:
        hour = hour % 12 + (12 if parts["half_day"] in "Pp" else 0)
    offset = parts["offset"] or ("Z" if parts["utc"] else "")
    return datetime.combine(_day(parts["day"], order), time.fromisoformat(f"{hour:02}{parts['rest']}{offset}"))


def lacks_zone(text: str, order: str) -> bool:
    """Whether it is a date, and names no time zone."""
    try:
        return is_date(text) and parse_date(text, order).tzinfo is None
    except ValueError:
        return False


def timestamp(date: datetime, zone: tzinfo = UTC) -> float:
    """Seconds since 1970. `zone` is for a date that has none."""
    return date.replace(tzinfo=date.tzinfo or zone).timestamp()


def date_order(rows: Iterable[Row], columns: Sequence[str], remedy: str = "Save dates as 2026-01-31.") -> str:
    """Whether days or months come first. InputError if that matters, and no day above 12 shows it."""
    orders, example = set(), None
    for row, column in product((row for row in rows if not row.fault), columns):
        match = _YEAR_LAST.match(row.cells.get(column, ""))
        first, second = map(int, match.groups()) if match else (0, 0)
        if first != second:
            example = example or (row, column)
            if max(first, second) > 12:
                orders.add("dmy" if first > 12 else "mdy")
    if example and len(orders) != 1:
        row, column = example
        cause = "the file has dates of both kinds" if orders else f"'{row.cells[column]}' could be either"
        raise row.error(column, f"a date may begin with the month or the day, and {cause}. {remedy}")
    return orders.pop() if orders else "mdy"


@lru_cache(maxsize=4096)
def _day(text: str, order: str) -> datetime:
    parts = re.findall(r"\d+|[A-Za-z]+", text)
    short = " ".join(part if part.isdecimal() else part[:3] for part in parts)  # %b takes Sep, but not Sept
    for form in (DATE_ORDERS.get(order, ""), "%Y %m %d", "%d %b %Y", "%b %d %Y"):
        with suppress(ValueError):
            return datetime.strptime(short, form)
    raise ValueError(text)
