"""Reads a graph from a text with an edge on each line."""

import csv
import io
import re
import unicodedata
import warnings
from array import array
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import count, filterfalse, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trainbed.core.errors import InputError
from trainbed.core.user_tables import BLANKS, MOST_TITLE_ROWS, line_cells, line_delimiter, plain_heading
from trainbed.core.wording import counted
from trainbed.workloads.gnn.catalogue import MOST_EDGES, MOST_NODES
from trainbed.workloads.gnn.dataset import Ids
from trainbed.workloads.gnn.graph import Graph, check_size, undirected

_END_WORDS = [("source", "target"), ("src", "dst"), ("src", "dest"), ("source", "destination"), ("from", "to")]
_END_WORDS += [("head", "tail"), ("start", "end"), ("citing", "cited"), ("follower", "followee")]
_HEADINGS = [(first + end, second + end) for first, second in _END_WORDS for end in ("", "id", "node", "nodeid")]
_HEADINGS += [(word + a, word + b) for word in ("node", "id", "nodeid", "vertex", "user") for a, b in ("12", "ab")]

_MOST_BARE_COLUMNS = 4  # two nodes, a weight and a time
_MOST_STRAY_NAMES = 3
_LACKS_A_NODE = "lacks one of an edge's two nodes. Complete it, or put # before it."

_COMMENT = re.compile(r'\n[ \t]*(?:"?#(?!DIV/0!|N/A|REF!|VALUE!|NAME\?|NUM!)|%|//|```|sep=.(?=\n))[^\n]*')
_PREAMBLE = re.compile(rf"((?:{_COMMENT.pattern}|\n[ \t]*(?=\n))*+)")
_ONLY_DELIMITERS = re.compile(r"\n[ \t,;|]+(?=\n)")
_TRAILER = re.compile(r"[ \t](?:(?<=\d.)[ \t]*#[^\n]*|\{(?:'[^\n]*)?\})(?=\n)")  # a comment, or networkx's attributes
_OPEN_QUOTE = re.compile(r'\n(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+"')
_SPACED_IDS = re.compile(r"\d{1,3}(?: \d{3})*\t\d{1,3}(?: \d{3})*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


class _Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        return InputError(f"line {self.number}: {self.text.strip()[:60]!r} {problem}")


class _Layout(NamedTuple):
    delimiter: str
    width: int
    ends: tuple[int, int] = (0, 1)  # the columns of an edge's two nodes
    headings: _Line | None = None


def parse_edge_list(text: str) -> Graph:
    """Its nodes are those that an edge names, numbered in the order of their ids."""
    notes: list[str] = []
    text = _without_comments(text, notes)
    first_lines = list(islice(_lines(text), MOST_TITLE_ROWS + 1))
    if not first_lines:
        raise InputError("it has no edges. Write one on each line, as in '0 1'.")
    layout = _known_headings(first_lines, notes) or _layout_of_first_line(first_lines, notes)
    if headings := layout.headings:
        text = "\n" * (headings.number + 1) + text.split("\n", headings.number + 1)[-1]
        text = re.sub(rf"\n\ufeff?{re.escape(headings.text)}(?=\n)", "\n", text)  # joined files repeat them
        layout = _with_row_numbers(layout, next(_lines(text), headings))
    if '"' in text and _OPEN_QUOTE.search(text):
        line = next(line for line in _lines(text) if line.text.count('"') % 2)
        raise line.error("has a quote that is not closed. Close or remove it.")
    ends, nodes = _plain_ends(text, layout) or _any_ends(text, layout, notes)
    if layout.width > 2:
        notes.append("The graph's file has columns besides an edge's two nodes. Weights and the like are not used.")
    return undirected(nodes, ends[::2], ends[1::2]).noting(*notes)


def _without_comments(text: str, notes: list[str]) -> str:
    """Afterwards every line follows a newline. What is no edge is blanked, so that lines keep their numbers."""
    preamble, rest = _PREAMBLE.split(f"\n{text}\n", maxsplit=1)[1:]
    rest, late = _COMMENT.subn("\n", rest)
    if late:  # a name such as #topic would otherwise lose its edges unseen
        notes.append(f"Below its top, the graph's file has {counted(late, 'line')} skipped as a comment.")
    if text.startswith("%%MatrixMarket"):
        rest = re.sub(r"\S[^\n]*", "", rest, count=1)  # its first line of numbers gives the size
    if "#" in rest or "{" in rest:
        rest = _TRAILER.sub("", rest)
    return "\n" * preamble.count("\n") + _ONLY_DELIMITERS.sub("\n", rest)


def _lines(text: str) -> Iterator[_Line]:
    """Those that are not blank."""
    matches = enumerate(re.finditer(r"\n([^\n]*)", text), start=1)
    return (_Line(number, match[1]) for number, match in matches if match[1].strip())


def _known_headings(lines: list[_Line], notes: list[str]) -> _Layout | None:
    """From the first line that has a pair such as `source` and `target`."""
    for above, (line, below) in enumerate(pairwise([*lines, lines[-1]])):
        delimiter = line_delimiter(line.text)
        cells = line_cells(line.text, delimiter)
        # Between blanks, a title such as "links from A to B" would pass for headings.
        if delimiter == BLANKS and len(line_cells(below.text, BLANKS)) - len(cells) not in (0, 1):
            continue
        plain = [plain_heading(cell) for cell in cells]
        for source, target in _HEADINGS:
            if source in plain and target in plain:
                for heading in source, target:
                    if plain.count(heading) > 1:
                        raise line.error(f"has two columns named '{heading}'. Keep one.")
                if above:
                    notes.append(f"The graph's file has {counted(above, 'line')} above its headings, taken as a title.")
                return _Layout(delimiter, len(cells), (plain.index(source), plain.index(target)), line)
    return None


def _layout_of_first_line(lines: list[_Line], notes: list[str]) -> _Layout:
    """It is an edge, unless it has words where the lines below have numbers."""
    first = lines[0]
    delimiter = "\t" if _has_spaced_thousands(lines) else line_delimiter(first.text)
    cells, *rows = (line_cells(line.text, delimiter) for line in lines)
    if len(cells) < 2:
        raise first.error("is not two nodes. Write an edge on each line, as in '0 1', and # before a title.")
    # As pandas and R write a table: first come row numbers, which have no heading.
    has_index = len(cells) > 2 and not cells[0] and (cells[1:3] == ["0", "1"] or not _NUMBER.fullmatch(cells[1]))
    has_words = not any(map(_NUMBER.fullmatch, cells[:2]))
    is_over_ids = _are_numbers([cell for row in rows for cell in row[:2]])
    weight, *weights = ("".join(row[2:3]) for row in (cells, *rows))
    is_over_weights = weight and not _NUMBER.fullmatch(weight) and _are_numbers(weights)
    if has_index or (has_words and (is_over_ids or is_over_weights)):
        source, target = (1, 2) if has_index else (0, 1)
        notes.append(f"The graph's edges were read from the columns {cells[source][:40]!r} and {cells[target][:40]!r}.")
        return _Layout(delimiter, len(cells), (source, target), first)
    further = [cell for cell in cells[2:] if cell]
    if len(further) > _MOST_BARE_COLUMNS - 2 or (further and not _NUMBER.fullmatch(further[0])):
        remedy = "Name two columns `source` and `target` in a first line, or put # before a title."
        raise first.error(f"is not two nodes and a weight. {remedy}")
    return _Layout(delimiter, len(cells))


def _with_row_numbers(layout: _Layout, first_row: _Line) -> _Layout:
    """In what R's write.table saves, a first column of row numbers has no cell above it."""
    cells = line_cells(first_row.text, layout.delimiter)
    if len(cells) == layout.width + 1 and cells[0] in ("0", "1") and first_row.text.startswith('"'):
        source, target = layout.ends
        return layout._replace(width=len(cells), ends=(source + 1, target + 1))
    return layout


def _has_spaced_thousands(lines: list[_Line]) -> bool:
    """As in '1 200<tab>4 500'. Lines that are all like '1 200<tab>4' are two nodes and a weight."""
    if not all(_SPACED_IDS.fullmatch(line.text) for line in lines):
        return False
    shapes = {tuple(" " in cell for cell in line.text.split("\t")) for line in lines}
    return len(shapes) > 1 or shapes == {(True, True)}


def _are_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def _plain_ends(text: str, layout: _Layout) -> tuple[Ids, int] | None:
    """Each edge's source and then its target, and the number of nodes. None unless all rows are alike, with ids."""
    columns = [(str(column), np.int64 if column in layout.ends else "U1") for column in range(layout.width)]
    delimiter = None if layout.delimiter == BLANKS else layout.delimiter
    try:
        with warnings.catch_warnings(action="error"):  # older NumPy only warns when it takes 1.5 for 1
            table = np.loadtxt(_row_texts(text), columns, comments=None, delimiter=delimiter, quotechar='"')
    except (ValueError, Warning):
        return None
    check_size(0, table.size)
    ends, ids = pd.factorize(np.column_stack([table[str(column)] for column in layout.ends]).ravel(), sort=True)
    return ends, len(ids)


def _any_ends(text: str, layout: _Layout, notes: list[str]) -> tuple[Ids, int]:
    """The same for names, and for rows that may be faulty. It is several times slower."""
    codes, cells = _coded_ends(text, layout)
    names = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
    if "" in names:
        raise _line_of(text, codes.index(names.index(""))).error(_LACKS_A_NODE)
    numbers = _whole_numbers(names)
    ids: list[Any] = numbers or names
    nodes = {identity: node for node, identity in enumerate(sorted(set(ids)))}
    ends = np.fromiter(map(nodes.get, ids), np.int32)[codes]
    if numbers is not None:
        return ends, len(nodes)
    words = list(filterfalse(_NUMBER.fullmatch, nodes))
    if 0 < len(words) <= min(_MOST_STRAY_NAMES, len(nodes) // 4):
        problem = f"names the node {words[0][:40]!r}, where the others are numbers."
        line = _line_of(text, codes.index(names.index(words[0])))
        raise line.error(f"{problem} Give it a number too, or put # before the line.")
    could_be_headings = not layout.headings and not any(map(_NUMBER.fullmatch, names[:2]))
    if could_be_headings and not np.isin(ends[2:], ends[:2]).any():
        note = f"The graph's first line, {_line_of(text, 0).text.strip()[:60]!r}, was read as an edge."
        notes.append(f"{note} If it has headings, put # before it.")
    if alike := len(nodes) - len(set(map(str.lower, names))):
        found = f"The graph's file has {counted(alike, 'name')} that only letter case tells from another."
        notes.append(f"{found} Each is a node of its own.")
    return ends, len(nodes)


def _coded_ends(text: str, layout: _Layout) -> tuple["array[int]", list[str]]:
    """The edges' ends, as places in a list of the different cells."""
    places: defaultdict[str, int] = defaultdict(count().__next__)
    codes = array("i")
    delimiter, width, (source, target), _ = layout
    rows = _row_texts(text.replace("\t", " ") if delimiter == BLANKS else text)
    try:
        for cells in csv.reader(rows, delimiter=delimiter, skipinitialspace=True):
            if len(cells) > width and "".join(cells[width:]).strip():
                problem = f"has more than the {width} cells of the first row."
                remedy = "Write one edge on each line, with quotes around a name that has a space or a comma."
                raise _line_of(text, len(codes)).error(f"{problem} {remedy}")
            codes.extend((places[cells[source]], places[cells[target]]))
            if len(places) > MOST_NODES:
                break
    except (IndexError, csv.Error):
        raise _line_of(text, len(codes)).error(_LACKS_A_NODE) from None
    check_size(len(places), len(codes) // 2)
    return codes, list(places)


def _row_texts(text: str) -> Iterator[str]:
    """The lines that are not blank, up to the first past the limit. A StringIO would take four bytes a character."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    return islice(filter(str.strip, lines), MOST_EDGES + 1)


def _line_of(text: str, end: int) -> _Line:
    """From a place among the edges' ends."""
    return next(islice(_lines(text), end // 2, None))


def _whole_numbers(names: list[str]) -> list[int] | None:
    """Ids as a spreadsheet shows them, such as 1,200, or as numpy.savetxt writes them, such as 1.2e+03."""
    has_only_zero_decimals = all(name.endswith(".000") for name in names if "." in name)
    for mark in ", " if has_only_zero_decimals else ",. ":
        plain = r"\d{1,3}" if mark == "." else r"\d{1,18}"  # beside 1200, a point is no such mark
        number = re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){{1,5}}|{plain}", re.ASCII)
        if all(map(number.fullmatch, names)):
            return [int(name.replace(mark, "")) for name in names]
    if not all(_NUMBER.fullmatch(name) and "," not in name for name in names):
        return None
    values = [Decimal(name) for name in names]
    are_whole = all(-(2**63) <= value < 2**63 and value == int(value) for value in values)
    return list(map(int, values)) if are_whole else None
