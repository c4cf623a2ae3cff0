"""The CSV tables of a result folder."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

# A spreadsheet would run text that starts with one of these, so it is written behind an apostrophe.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


class TableWriter:
    """Writes rows through at once, so that a killed run keeps them."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        path.write_bytes(b"")
        self.add([columns])

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([_guard(cell) for cell in row] for row in rows)
        if text.tell():
            with open(self._path, "ab") as file:
                file.write(text.getvalue().encode())


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """Rows of one of our tables, up to one that is only partly written. A missing table has none."""
    if path.exists():
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            for row in csv.DictReader(takewhile(lambda line: line.endswith("\n"), file)):
                yield {column: cell.removeprefix("'") for column, cell in row.items()}


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell
