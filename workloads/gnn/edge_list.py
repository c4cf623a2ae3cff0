"""Reads a graph from a text with an edge on each line. pandas parses it, once the layout is known."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, filterfalse, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbed.core.errors import InputError
from trainbed.core.user_tables import (
    BLANKS,
    MOST_TITLE_ROWS,
    line_cells,
    line_delimiter,
    plain_heading,
    repeated_heading,
)
from trainbed.core.wording import counted
from trainbed.workloads.gnn.dataset import Ids
from trainbed.workloads.gnn.graph import Graph, check_size, undirected

_END_WORDS = [("source", "target"), ("src", "dst"), ("src", "dest"), ("source", "destination"), ("from", "to")]
_END_WORDS += [("head", "tail"), ("start", "end"), ("citing", "cited"), ("follower", "followee")]
_HEADINGS = [(first + end, second + end) for first, second in _END_WORDS for end in ("", "id", "node", "nodeid")]
_HEADINGS += [(word + a, word + b) for word in ("node", "id", "nodeid", "vertex", "user") for a, b in ("12", "ab")]

_MOST_BARE_COLUMNS = 4  # two nodes, a weight and a time
_MOST_STRAY_NAMES = 3
_CHUNK = 8_000_000  # characters parsed at once
_NAME_WIDTHS = (8, 16, 24, 40, 72)  # bytes
_MOST_NAME_BYTES = 1_000_000_000

_COMMENT = re.compile(r'\n[ \t]*(?:"?#(?!DIV/0!|N/A|REF!|VALUE!|NAME\?|NUM!)|%|//|```|sep=.(?=\n))[^\n]*')
_PREAMBLE = re.compile(rf"(?:{_COMMENT.pattern}|\n[ \t]*(?=\n))*+")
_ONLY_DELIMITERS = re.compile(r"\n[ \t,;|]+(?=\n)")
_TRAILER = re.compile(r"[ \t](?:(?<=\d.)[ \t]*#[^\n]*|\{(?:'[^\n]*)?\})(?=\n)")  # a comment, or networkx's attributes
_OPEN_QUOTE = re.compile(r'\n(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+"')
_SPACED_IDS = re.compile(r"\d{1,3}(?: \d{3})*\t\d{1,3}(?: \d{3})*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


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
    notes: tuple[str, ...] = ()


def parse_edge_list(text: str) -> Graph:
    """Its nodes are those that an edge names, numbered in the order of their ids."""
    is_matrix_market = text.startswith("%%MatrixMarket")
    # Every line now follows a newline, and keeps its number while what is no edge is blanked.
    text, notes = _without_comments(f"\n{text}\n")
    if is_matrix_market:
        text = re.sub(r"\S[^\n]*", "", text, count=1)  # its first line of numbers gives the size
    first_lines = list(islice(_lines(text), MOST_TITLE_ROWS + 1))
    if not first_lines:
        raise InputError("it has no edges. Write one on each line, as in '0 1'.")
    layout = _known_headings(first_lines) or _layout_of_first_line(first_lines, text)
    if headings := layout.headings:
        text = "\n" * (headings.number + 1) + text.split("\n", headings.number + 1)[-1]
        text = re.sub(rf"\n\ufeff?{re.escape(headings.text)}(?=\n)", "\n", text)  # joined files repeat them
    if '"' in text and _OPEN_QUOTE.search(text):
        line = next(line for line in _lines(text) if line.text.count('"') % 2)
        raise line.error("has a quote that is not closed. Close or remove it.")
    ends, nodes = _numbered_ends(text, layout) or _named_ends(text, layout, notes)
    if layout.width > 2:
        notes.append("The graph's file has columns besides an edge's two nodes. Weights and the like are not used.")
    return undirected(nodes, ends[::2], ends[1::2]).noting(*layout.notes, *notes)


def _without_comments(text: str) -> tuple[str, list[str]]:
    notes = []
    if any(mark in text for mark in "#%/`="):
        preamble = _PREAMBLE.match(text)
        top = preamble.end() if preamble else 0
        rest, late = _COMMENT.subn("\n", text[top:])
        text = "\n" * text.count("\n", 0, top) + rest
        if late:  # a name such as #topic would otherwise lose its edges unseen
            notes.append(f"Below its top, the graph's file has {counted(late, 'line')} skipped as a comment.")
    if "#" in text or "{" in text:
        text = _TRAILER.sub("", text)
    return _ONLY_DELIMITERS.sub("\n", text), notes


def _lines(text: str) -> Iterator[_Line]:
    """Those that are not blank."""
    matches = enumerate(re.finditer(r"\n([^\n]*)", text), start=1)
    return (_Line(number, match[1]) for number, match in matches if match[1].strip())


def _known_headings(lines: list[_Line]) -> _Layout | None:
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
                ends = plain.index(source), plain.index(target)
                if repeated := repeated_heading(cells, ends):
                    raise line.error(f"has two columns named '{repeated}'. Keep one.")
                note = f"The graph's file has {counted(above, 'line')} above its headings, taken as a title."
                return _below_headings(_Layout(delimiter, len(cells), ends, line, (note,) if above else ()), below)
    return None


def _layout_of_first_line(lines: list[_Line], text: str) -> _Layout:
    """It is an edge, unless it has words where the lines below have numbers."""
    first, *rest = lines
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
        note = f"The graph's edges were read from the columns {cells[source][:40]!r} and {cells[target][:40]!r}."
        layout = _Layout(delimiter, len(cells), (source, target), first, (note,))
        return _below_headings(layout, rest[0]) if rest else layout
    further = [cell for cell in cells[2:] if cell]
    if len(further) > _MOST_BARE_COLUMNS - 2 or (further and not _NUMBER.fullmatch(further[0])):
        remedy = "Name two columns `source` and `target` in a first line, or put # before a title."
        raise first.error(f"is not two nodes and a weight. {remedy}")
    if has_words and not any(_recurs(cell, text) for cell in cells[:2]):
        note = f"The graph's first line, {first.text.strip()[:60]!r}, was read as an edge."
        return _Layout(delimiter, len(cells), notes=(f"{note} If it has headings, put # before it.",))
    return _Layout(delimiter, len(cells))


def _below_headings(layout: _Layout, first_row: _Line) -> _Layout:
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


def _recurs(name: str, text: str) -> bool:
    """As a whole word. The name comes first in the pattern, which makes the search fast."""
    matches = re.finditer(rf"{re.escape(name)}(?!\w)(?<!\w{re.escape(name)})", text)
    return len(list(islice(matches, 2))) == 2


def _are_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def _chunks(text: str, layout: _Layout, dtype: type | str) -> Iterator[NDArray[Any]]:
    """Each edge's source and then its target. With pandas' own `chunksize`, a chunk's first row could be too long."""
    # A first row of our own fixes the width, so that the parser refuses a row with more. One spare cell lets rows end
    # with a delimiter.
    first_row = layout.delimiter.join("0" * (layout.width + 1))
    start = edges = 0
    while start < len(text) - 1:
        end = text.find("\n", min(start + _CHUNK, len(text) - 1))
        try:
            table = pd.read_csv(
                io.StringIO(first_row + text[start:end]),
                sep=r"\s+" if layout.delimiter == BLANKS else layout.delimiter,
                header=None,
                dtype={column: dtype if column in layout.ends else object for column in range(layout.width + 1)},
                na_filter=False,
                skipinitialspace=True,
                low_memory=False,
            )[1:]
        except pd.errors.ParserError:
            raise _first_fault(text, layout) from None
        if any(cell.strip() for cell in table[layout.width].unique()):
            raise _first_fault(text, layout)
        edges += len(table)
        check_size(0, edges)
        yield np.column_stack([table[column].to_numpy() for column in layout.ends]).ravel()
        start = end


def _numbered_ends(text: str, layout: _Layout) -> tuple[Ids, int] | None:
    """The edges' ends, and the number of nodes. None unless every id is a whole number of 64 bits."""
    try:
        with np.errstate(invalid="ignore"):
            ends = np.concatenate(list(_chunks(text, layout, np.int64)), dtype=np.int64, casting="no")
    except (ValueError, OverflowError, TypeError):
        return None
    ends, ids = pd.factorize(ends, sort=True)
    return ends, len(ids)


def _named_ends(text: str, layout: _Layout, notes: list[str]) -> tuple[Ids, int]:
    """The same, for any ids. It may add to `notes`."""
    codes, names = _factorize_short_names(text, layout) or _factorize_names(text, layout)
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    numbers = _without_thousands_marks(names)
    ids: list[Any] = numbers or names
    nodes = {identity: node for node, identity in enumerate(sorted(set(ids)))}
    if not numbers:
        words = list(islice(filterfalse(_NUMBER.fullmatch, nodes), _MOST_STRAY_NAMES + 1))
        strays = words if len(words) <= min(_MOST_STRAY_NAMES, len(nodes) // 4) else []
        if strays or "" in nodes:
            raise _first_fault(text, layout, strays)
        if alike := len(nodes) - len(set(map(str.lower, names))):
            found = f"The graph's file has {counted(alike, 'name')} that only letter case tells from another."
            notes.append(f"{found} Each is a node of its own.")
    return np.fromiter(map(nodes.get, ids), np.int32)[codes], len(nodes)


def _without_thousands_marks(names: list[str]) -> list[int] | None:
    """Ids as a spreadsheet shows them, such as 1,200."""
    for mark in ",. ":
        plain = r"\d{1,3}" if mark == "." else r"\d{1,18}"  # beside 1200, a point is no such mark
        number = re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){{1,5}}|{plain}", re.ASCII)
        if all(map(number.fullmatch, names)):
            return [int(name.replace(mark, "")) for name in names]
    return None


def _factorize_names(text: str, layout: _Layout) -> tuple[Ids, list[str]]:
    """The edges' ends, as places in a list of names."""
    codes: defaultdict[str, int] = defaultdict(count().__next__)
    chunks = []
    for chunk in _chunks(text, layout, object):
        chunks.append(np.fromiter(map(codes.__getitem__, chunk), np.int32, len(chunk)))
        check_size(len(codes))
    return np.concatenate(chunks), list(codes)


def _factorize_short_names(text: str, layout: _Layout) -> tuple[Ids, list[str]] | None:
    """The same, but several times faster: names are compared as 8-byte words, with no object for each cell."""
    widest = _MOST_NAME_BYTES // (2 * text.count("\n"))
    attempts = (_fixed_width(text, layout, width) for width in _NAME_WIDTHS if width <= widest)
    cells = next((cells for cells in attempts if cells is not None), None)
    if cells is None:
        return None
    first_word, *later_words = cells.view(np.uint64).reshape(-1, cells.itemsize // 8).T
    codes, kinds = pd.factorize(first_word)
    for word in later_words:
        codes *= len(cells)
        codes += pd.factorize(word)[0]
        codes, kinds = pd.factorize(codes)
    check_size(len(kinds))
    names = np.empty(len(kinds), cells.dtype)
    names[codes] = cells
    return codes, [name.decode() for name in names.tolist()]


def _fixed_width(text: str, layout: _Layout, width: int) -> NDArray[np.bytes_] | None:
    """None if a name fills the width, as the parser cuts longer ones without a word."""
    chunks = []
    for chunk in _chunks(text, layout, f"S{width}"):
        chunks.append(np.asarray(chunk, f"S{width}"))
        if chunks[-1].view(np.uint8)[width - 1 :: width].any():
            return None
    return np.concatenate(chunks)


def _first_fault(text: str, layout: _Layout, strays: Sequence[str] = ()) -> InputError:
    """The fast parser knows that there is one, but not where."""
    for line in _lines(text):
        cells = line_cells(line.text, layout.delimiter) + [""] * layout.width
        if any(cells[layout.width :]) or len(cells) > 2 * layout.width + 1:
            remedy = "Write one edge on each line, with quotes around a name that has a space or a comma."
            return line.error(f"has more than the {layout.width} cells of the first row. {remedy}")
        ends = [cells[column] for column in layout.ends]
        if not all(ends):
            return line.error("lacks one of an edge's two nodes. Complete it, or put # before it.")
        if found := [name for name in ends if name in strays]:
            remedy = "Give it a number too, or put # before the line."
            return line.error(f"names the node {found[0][:40]!r}, where the others are numbers. {remedy}")
    return InputError("it cannot be read as an edge list. Write two nodes on each line, as in '0 1'.")
