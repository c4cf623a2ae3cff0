"""Reads the *.bk.log files of "Is Network the Bottleneck of Distributed Training?" (NetAI 2020).

After a line of text come the number of passes, the number of tensors, and `wait,size` for each tensor, last layer
first: the microseconds since the gradient before it, and its bytes in fp32.
"""

import re
from itertools import pairwise
from statistics import mean

from trainbed.core.errors import InputError
from trainbed.core.units import MICROSECOND
from trainbed.core.user_tables import Row, decimal_mark, line_cells, line_delimiter

_FLOAT = 4
_LONGEST_WAIT_US = 600e6
_MOST_BYTES = 10**12


def read_backward_log(text: str, file: str) -> list[tuple[int, int]]:
    """Each gradient's elements, and its wait in nanoseconds, which is the mean of the passes."""
    texts = {f"{file}:{number}": line for number, line in enumerate(text.splitlines(), start=1)}
    lines = {place: _cells(line) for place, line in texts.items()}
    places = [place for place, cells in lines.items() if cells and not cells[0].startswith(("#", "```"))]
    counts = [_count(lines[place]) for place in places]
    first = next((index for index, pair in enumerate(pairwise(counts)) if all(pair)), None)
    if first is None:
        raise InputError(
            f"{file}: it is no profile. Give a JSON file from `trainbed profile`, or a *.bk.log, which has a line of "
            "text, the number of passes, the number of tensors, and then `wait,size` for each."
        )
    passes, tensors = counts[first : first + 2]
    announced_at, *row_places = places[first + 1 :]
    amounts = (cell for place in row_places for cell in lines[place])
    mark = decimal_mark(amounts, line_delimiter(texts[places[-1]].strip()))
    rows = [_row(lines[place], place, mark) for place in row_places]
    if len(rows) not in (tensors, passes * tensors):
        promise = f"it announces {tensors} tensors, and {len(rows)} rows follow"
        raise InputError(f"{announced_at}: {promise}. Check that the file is whole.")
    sizes, waits = zip(*rows, strict=True)
    for index, place in enumerate(row_places):
        if sizes[index] != sizes[index % tensors]:
            raise InputError(f"{place}: this tensor has another size in the first pass. Log one model in a file.")
    return [(sizes[index], round(mean(waits[index::tensors]))) for index in range(tensors)]


def _count(cells: list[str]) -> int:
    return int(cells[0]) if len(cells) == 1 and re.fullmatch("[0-9]{1,9}", cells[0]) else 0


def _cells(line: str) -> list[str]:
    return [cell for cell in line_cells(line, line_delimiter(line.strip())) if cell]


def _row(cells: list[str], place: str, mark: str) -> tuple[int, float]:
    try:
        wait, size = cells
        row = Row(place, {"wait": wait, "size": size}, decimal_mark=mark)
        microseconds, count = row.number("wait"), row.number("size")
    except ValueError:
        shown = ",".join(cells)[:60]
        raise InputError(f"{place}: '{shown}' is not `wait,size`. Give microseconds and bytes: 27.2,8192.") from None
    if not 0 <= microseconds <= _LONGEST_WAIT_US:
        raise InputError(f"{place}: the wait is {wait}. Give the microseconds since the gradient before, from 0 up.")
    if not 0 < count <= _MOST_BYTES or count % _FLOAT:
        raise InputError(f"{place}: no fp32 tensor has {size} bytes. Give a multiple of 4, from 4 to 10^12.")
    return int(count) // _FLOAT, microseconds * MICROSECOND
