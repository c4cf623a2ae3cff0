"""Users' CSV tables, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.core.spelling import with_decimal_point

Columns = Mapping[str, Sequence[str]]  # each column's headings, the best first

_DELIMITERS = ",;\t|"
BLANKS = " "  # as a delimiter: any run of spaces and tabs
_LINE_DELIMITERS = "\t;|,"  # the comma last, as beside the others it is a decimal mark or part of a name
MOST_TITLE_ROWS = 20
_MOST_SPREAD = 10
_TOO_MANY_CELLS = "it has more cells than there are columns"
COMMENTED_OUT = "it is commented out with #"
_TOTALS = "it is a row of totals"
_TOTAL_LABELS = ("total", "totals", "grand total", "subtotal", "sum")

_SPACED_NUMBERS = re.compile(r"\s*(?!\d{1,3}( \d{3})+;\S)\d+( +|\t\t+)\d+(\s.*)?")  # but not 1 000 000;0,5
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# With any unit or currency.
_AMOUNT = re.compile(r"(?:US)?\$?\s*[-+]?(?P<digits>\d[\d.,]*+)(?P<exponent>[eE][-+]?\d+)?\s*(?:[^\W\d]|[%$/ ])*+")
_USUAL_UNIT = re.compile(r"(?:US)?\$|USD$|ms$", re.IGNORECASE)  # any other, as in '210.512 us', changes the range
_DECIMALS = re.compile(r"(?:\d+|\d{1,3}(?:([.,])\d{3})+)(?!\1)(?P<mark>[.,])\d+")


class Row(NamedTuple):
    place: str  # the file and line
    cells: Mapping[str, str]
    fault: str = ""  # why its cells cannot be trusted
    decimal_mark: str = "."  # empty if the file leaves it open

    def error(self, column: str, problem: str) -> InputError:
        return InputError(f"{self.place}: {column}: {problem}")

    def number(self, column: str, text: str | None = None) -> float:
        """The cell, or `text` from it. ValueError if it is no number; InputError if it could be two."""
        text = self.cells[column] if text is None else text
        if (self.decimal_mark != "." or "," in text) and _EITHER_MARK.fullmatch(text):
            if self.decimal_mark == "," and "," in text:
                return float(text.replace(",", "."))
            problem = f"the mark in '{text}' could be for decimals or thousands."
            remedy = f"Write '{text}0' for decimals, or '{text[:-4]}{text[-3:]}' and no other thousands marks."
            raise self.error(column, f"{problem} {remedy}")
        try:
            return float(text)
        except ValueError:
            text = text.replace("\u2212", "-").removeprefix("'")
        return float(with_decimal_point(text))

    def quantity(self, column: str) -> str:
        """For a parser of numbers with units: the cell, with a point where the file has decimal commas."""
        cell = self.cells[column]
        digits = re.search(r"\d[\d.,]*", cell)
        if self.decimal_mark == "." or not digits or not _EITHER_MARK.fullmatch(digits[0]):
            return cell
        return cell.replace(digits[0], str(self.number(column, digits[0])), 1)


@dataclass(frozen=True)
class Table:
    """A text whose row of headings has been found."""

    name: str
    text: str
    delimiter: str
    headings: list[str]
    line: int  # of the headings

    def find(self, columns: Columns) -> dict[str, int]:
        places = find_columns(self.headings, columns)
        # In any letter case. For the columns that are read, spaces and punctuation make no difference either.
        words = [plain_heading(heading) for heading in self.headings]
        uses = Counter(heading.strip().lower() for heading in self.headings if heading.strip())
        for index, heading in enumerate(self.headings):
            if uses[heading.strip().lower()] > 1 or (index in places.values() and words.count(words[index]) > 1):
                raise self.error(f"two columns are named '{heading}'. Keep one.")
        return places

    def other_headings(self, used: Collection[int]) -> list[str]:
        return [heading for index, heading in enumerate(self.headings) if heading.strip() and index not in used]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}:{self.line}: {problem}")

    def rows(
        self,
        places: Mapping[str, int],
        *,
        quoted: bool = True,
        names: Collection[str] = (),
        entry: Collection[str] = (),
    ) -> Iterator[Row]:
        """All but empty rows, comments and repeats of the headings.

        The columns of `names` hold no amounts. A row that fills all those of `entry` is no row of totals.
        """
        mark = "."
        comma_in_a_cell = '"' if self.delimiter == "," else ","  # between commas it needs quotes
        if self.delimiter in ";\t" or comma_in_a_cell in self.text:
            sound = (row for row in self._rows(places, quoted, entry, "") if not row.fault)
            amounts = (cell for row in sound for key, cell in row.cells.items() if key not in names)
            mark = decimal_mark(amounts, self.delimiter)
        return self._rows(places, quoted, entry, mark)

    def whole_rows(
        self, places: Mapping[str, int], *, names: Collection[str] = (), entry: Collection[str] = ()
    ) -> list[Row]:
        """For a table that is of no use with a row missing."""
        rows = [row for row in self.rows(places, names=names, entry=entry) if row.fault not in (COMMENTED_OUT, _TOTALS)]
        for row in rows:
            if row.fault:
                raise InputError(f"{row.place}: {row.fault}. Use a decimal point, or add quotes.")
        return rows

    def _rows(self, places: Mapping[str, int], quoted: bool, entry: Collection[str], mark: str) -> Iterator[Row]:
        width = max(index for index, heading in enumerate(self.headings) if heading.strip()) + 1
        for line, cells in self._records(quoted):
            if line == self.line or cells == self.headings or not "".join(cells).strip():
                continue
            fault = _TOO_MANY_CELLS if "".join(cells[width:]).strip() else ""
            is_short = len(cells) < width
            cells += [""] * (len(self.headings) - len(cells))
            found = {key: cells[index].strip() for key, index in places.items()}
            if cells[0].lstrip().startswith(("#", "```")):
                if is_short or not "".join(cells[1:]).strip():
                    continue
                fault = COMMENTED_OUT
            elif cells[0].strip(" :").lower() in _TOTAL_LABELS and not (entry and all(found[key] for key in entry)):
                fault = _TOTALS
            yield Row(f"{self.name}:{line}", found, fault, mark)

    def _records(self, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """From the headings on, each with the line on which it begins."""
        lines = islice(io.StringIO(self.text), self.line - 1, None)
        quote = '"' if quoted else None
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, quotechar=quote)
        line = self.line
        try:
            for cells in reader:
                next_line = self.line + reader.line_num
                if next_line > line + 1 and _holds_rows(cells, self.delimiter):
                    problem = "a quote opens here and takes in the rows below. Close or remove it."
                    raise InputError(f"{self.name}:{line}: {problem}")
                yield line, cells
                line = next_line
        except csv.Error as error:
            raise InputError(f"{self.name}:{line}: it is not a CSV table ({error}). Save it as one.") from None


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """Empty if the cells show both marks, or none beside the semicolons or tabs that go with decimal commas."""
    marks = set()
    for cell in cells:
        amount = ("." in cell or "," in cell) and _AMOUNT.fullmatch(cell)
        if amount and (amount["exponent"] or not _EITHER_MARK.fullmatch(amount["digits"])):
            decimals = _DECIMALS.fullmatch(amount["digits"])
            if decimals:
                marks.add(decimals["mark"])
    if not marks:
        return "" if delimiter in ";\t" else "."
    return marks.pop() if len(marks) == 1 else ""


def read_user_table(
    path: Path, columns: Columns, optional: Sequence[str] = (), most: tuple[str, float] | None = None
) -> list[Row]:
    """Case, spaces and punctuation in headings are ignored. `most` is a column, and the most that it could hold."""
    needed = set(columns) - set(optional)
    table = find_table(str(path), read_text(path), lambda cells: needed <= set(find_columns(cells, columns)))
    if table is None:
        wanted = ", ".join(names[0] for key, names in columns.items() if key in needed)
        raise InputError(f"{path}: no row names its columns. Begin it with a row that has: {wanted}.")
    rows = table.whole_rows(table.find(columns))
    if most and rows and not rows[0].decimal_mark:
        mark = _mark_in_range(rows, *most)
        return [row._replace(decimal_mark=mark) for row in rows]
    return rows


def _mark_in_range(rows: Sequence[Row], column: str, most: float) -> str:
    """The column's only mark, if reading it as thousands would give more than `most` and nothing speaks for that."""
    cells = [_USUAL_UNIT.sub("", row.cells[column]).strip() for row in rows if row.cells[column]]
    marked = [cell for cell in cells if not cell.isdecimal()]
    marks = {cell[-4] if _EITHER_MARK.fullmatch(cell) else "" for cell in marked}
    if marks not in ({"."}, {","}):
        return ""
    # Beside 950, the cell 1.200 is more likely 1200, even where that is out of range.
    as_decimals = max(float(cell.replace(",", ".")) for cell in marked)
    is_dwarfed = any(float(cell) > _MOST_SPREAD * as_decimals for cell in cells if cell.isdecimal())
    return marks.pop() if 1000 * as_decimals > most and not is_dwarfed else ""


def find_table(name: str, text: str, are_headings: Callable[[list[str]], bool]) -> Table | None:
    """Each line is read alone, so that a stray quote in a title cannot hide the headings."""
    top = text.split("\n", MOST_TITLE_ROWS)[:MOST_TITLE_ROWS]
    for delimiter in _DELIMITERS:
        for number, line in enumerate(top, 1):
            if len(line) <= csv.field_size_limit():
                headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if are_headings(headings):
                    return Table(name, text, delimiter, headings, number)
    return None


def find_columns(headings: Sequence[str], columns: Columns) -> dict[str, int]:
    plain = [plain_heading(heading) for heading in headings]
    places: dict[str, int] = {}
    for key, names in columns.items():
        for name in map(plain_heading, names):
            if name in plain:
                places.setdefault(key, plain.index(name))
    return places


@lru_cache(maxsize=1024)
def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).lower()


def line_delimiter(line: str) -> str:
    """For a table that has no headings to tell it."""
    unquoted = re.sub(r'"[^"]*"', "x", line).rstrip()
    found = (delimiter for delimiter in _LINE_DELIMITERS if delimiter in unquoted)
    return BLANKS if _SPACED_NUMBERS.fullmatch(line) else next(found, BLANKS)


def line_cells(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == BLANKS else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return [line]  # too long to be cells, so no reader takes it for an entry


def _holds_rows(cells: Sequence[str], delimiter: str) -> bool:
    """Whether a cell's later lines look like rows of the table, and not like a note of several lines."""
    fewest = 2 if len(cells) > 2 else 1
    return any(line.count(delimiter) >= fewest for cell in cells for line in cell.split("\n")[1:])
