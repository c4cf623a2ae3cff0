"""Reads a distribution of flow sizes from a text file, in the forms in which studies publish theirs."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.core.spelling import with_decimal_point
from trainbed.core.units import parse_size
from trainbed.core.user_tables import line_cells, line_delimiter
from trainbed.workloads.background import LARGEST_FLOW, MOST_POINTS

_NUMBER = re.compile(r"(\d[\d.,]{0,40}|\.\d{1,40})([eE][-+]?\d{1,2})?")
_BEGINS_AS_A_POINT = re.compile(r"""[\s"',;|]*[-+]?\.?\d""")
_LIKE_A_SHARE = re.compile(r"0|\d{0,2}[.,]\d+|[\d.,]+ ?%")  # but not the 4 of a title such as Figure 4
_OTHER_UNIT = re.compile(r"(?<![a-z])([kmg]i?b(ytes?)?|(kilo|mega)bytes?|bits|packets|pkts|segments)(?![a-z])", re.I)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_ROUNDING = Decimal("1e-5")  # of the last share, where a program has summed them
_FORM = "Give a size and the share of flows that are no larger on each line, as in '10000 0.15'."


class _Point(NamedTuple):
    place: str
    written: str
    size: int
    share: Decimal | None


def read_cdf(path: Path, unit: int | None) -> list[tuple[int, float]]:
    """Sizes in bytes, and shares up to 1. A size without a unit counts in `unit`, or in bytes if none is given."""
    points = list(islice(_points(path, unit), MOST_POINTS + 2))
    if len(points) > 1 and points[0].share is None and points[0].size > points[1].size:
        del points[0]  # the mean, with which Homa's files begin
    if not points:
        raise InputError(f"{path}: it has no points. {_FORM}")
    if len(points) > MOST_POINTS:
        raise InputError(f"{path}: it has over {MOST_POINTS:,} points, the limit. Keep fewer.")
    last_size, last_share = 0, Decimal(0)
    for place, written, size, share in points:
        if share is None:
            raise InputError(f"{place}: '{written}' has no share. {_FORM}")
        if size < last_size or share < last_share:
            problem = f"'{written}' is below the point before it."
            raise InputError(f"{place}: {problem} Shares are cumulative: list sizes and shares in rising order.")
        last_size, last_share = size, share
    wholes = (100,) if written.endswith("%") else (1, 100)
    if all(abs(last_share / whole - 1) > _ROUNDING for whole in wholes):
        problem = f"the shares end at '{written.split()[-1]}'."
        raise InputError(f"{place}: {problem} Put sizes first, and end at 1 or 100%.")
    return [(point.size, float(round((point.share or 0) / last_share, 15))) for point in points]


def _points(path: Path, unit: int | None) -> Iterator[_Point]:
    """Titles and headings may stand above the first point."""
    has_begun = False
    for number, whole_line in enumerate(read_text(path).split("\n"), 1):
        place, line = f"{path}:{number}", whole_line.partition("#")[0].strip()
        try:
            cells = [cell for cell in line_cells(line, line_delimiter(line)) if cell]
            if not has_begun and not _BEGINS_AS_A_POINT.match(line):
                _check_title(whole_line, cells, unit)
            elif cells and not line.startswith("```"):
                has_begun = True
                yield _point(place, cells, unit)
        except (ValueError, InputError) as error:
            raise InputError(f"{place}: {error}") from None


def _check_title(line: str, cells: list[str], unit: int | None) -> None:
    if len(cells) == 2 and _LIKE_A_SHARE.fullmatch(cells[1]):
        raise ValueError(f"'{cells[0][:60]}' is not a size. Correct it, or put # before a title.")
    other_unit = _OTHER_UNIT.search(line)
    if other_unit and not unit:
        remedy = "Say what a size counts with `size_unit`, as in 'size_unit: 1kB' or 'size_unit: 1B'."
        raise ValueError(f"'{other_unit[0]}' suggests that the sizes are not bytes. {remedy}")


def _point(place: str, cells: list[str], unit: int | None) -> _Point:
    if len(cells) == 3 and cells[1] == "1":
        if not unit:
            problem = "three columns are ns-2's form, in which sizes usually count packets."
            raise ValueError(f"{problem} Give the job a `size_unit`, as in 'size_unit: 1460B'.")
        del cells[1]
    written = " ".join(cells)
    if len(cells) > 2:
        raise ValueError(f"'{written[:60]}' is not a point. {_FORM}")
    size = _size(cells[0], unit or 1)
    share = _number(cells[1].removesuffix("%").strip()) if len(cells) == 2 else None
    return _Point(place, written, size, share)


def _size(text: str, unit: int) -> int:
    if unit == 1 and _EITHER_MARK.fullmatch(text):
        problem = f"the point in '{text}' could mark decimals or thousands."
        raise ValueError(f"{problem} Write sizes as whole numbers of bytes.")
    size = parse_size(text) if text[-1].isalpha() else round(_number(text) * unit)
    if size > LARGEST_FLOW:
        raise ValueError(f"a size of '{text}' is over 1 TB. Check it, and the job's `size_unit`.")
    return size


def _number(text: str) -> Decimal:
    plain = with_decimal_point(text[:60])
    if not _NUMBER.fullmatch(plain) or plain.count(".") > 1:
        raise ValueError(f"'{text[:60]}' is not a number of zero or more. {_FORM}")
    return Decimal(plain)
