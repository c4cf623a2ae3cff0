"""Reads a graph from a text with an edge on each line."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trainbed.core.errors import InputError
from trainbed.core.user_tables import (
    BLANKS,
    MOST_TITLE_ROWS,
    find_columns,
    line_cells,
    line_delimiter,
    plain_heading,
    repeated_heading,
)
from trainbed.core.wording import counted
from trainbed.workloads.gnn.dataset import Ids
from trainbed.workloads.gnn.graph import Graph, check_size, undirected

_STEMS = [("source", "target"), ("src", "dst"), ("src", "dest"), ("source", "destination"), ("from", "to")]
_STEMS += [("head", "tail"), ("start", "end"), ("citing", "cited"), ("follower", "followee")]
_PAIRS = [(first + end, second + end) for first, second in _STEMS for end in ("", "id", "node", "nodeid")]
_PAIRS += [(stem + a, stem + b) for stem in ("node", "id", "nodeid", "vertex", "user") for a, b in ("12", "ab")]

_MOST_BARE_COLUMNS = 4  # two nodes, a weight and a time
_MOST_STRAY_NAMES = 3
_PIECE = 8_000_000  # characters parsed at once
_NAME_WIDTHS = (8, 16, 24, 40, 72)  # bytes
_MOST_NAME_BYTES = 1_000_000_000

_COMMENT = re.compile(r'\n[ \t]*(?:"?#(?!DIV/0!|N/A|REF!|VALUE!|NAME\?|NUM!)|%|//|```|sep=.(?=\n))[^\n]*')
_TOP = re.compile(rf"(?:{_COMMENT.pattern}|\n[ \t]*(?=\n))*+")
_ONLY_DELIMITERS = re.compile(r"\n[ \t,;|]+(?=\n)")
_TRAILER = re.compile(r"[ \t](?:(?<=\d.)[ \t]*#[^\n]*|\{(?:'[^\n]*)?\})(?=\n)")  # a comment, or networkx's attributes
_OPEN_QUOTE = re.compile(r'\n(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+"')
_SPACED_IDS = re.compile(r"\d{1,3}(?: \d{3})*\t\d{1,3}(?: \d{3})*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class _Layout(NamedTuple):
    delimiter: str
    width: int
    ends: tuple[int, int]  # the columns of an edge's two nodes
    skipped: int = 0  # lines before the first edge
    notes: tuple[str, ...] = ()


class _LineError(InputError):
    def __init__(self, line: int, text: str, problem: str) -> None:
        super().__init__(f"line {line}: {text.strip()[:60]!r} {problem}")


def parse_edge_list(text: str) -> Graph:
    """Its nodes are those that an edge names, numbered in the order of their ids."""
    # Every line now follows a newline, and keeps its number while what is no edge is blanked.
    text, is_matrix_market = f"\n{text}\n", text.startswith("%%MatrixMarket")
    text, notes = _without_comments(text)
    if is_matrix_market:
        text = re.sub(r"\S[^\n]*", "", text, count=1)  # its first line of numbers gives the size
    layout = _find_layout(text)
    if layout.skipped:
        _, *_, headings, text = text.split("\n", layout.skipped + 1)
        text = "\n" * layout.skipped + re.sub(rf"\n\ufeff?{re.escape(headings)}(?=\n)", "\n", f"\n{text}")
    if '"' in text and (quote := _OPEN_QUOTE.search(text)):
        line = text.count("\n", 0, quote.end())
        raise _LineError(line, quote[0], "has a quote that is not closed. Close or remove it.")
    sources, targets, nodes, on_names = _numbered(text, layout) or _named(text, layout)
    graph = undirected(nodes, sources, targets).noting(*layout.notes, *notes, *on_names)
    if layout.width > 2:
        return graph.noting(
            "The graph's file has columns besides an edge's two nodes. Weights and the like are not used."
        )
    return graph


def _without_comments(text: str) -> tuple[str, list[str]]:
    notes = []
    if any(mark in text for mark in "#%/`="):
        top = len(match[0]) if (match := _TOP.match(text)) else 0
        rest, late = _COMMENT.subn("\n", text[top:])
        text = "\n" * text.count("\n", 0, top) + rest
        if late:  # a name such as #topic would otherwise lose its edges unseen
            notes.append(f"Below its top, the graph's file has {counted(late, 'line')} skipped as a comment.")
    if "#" in text or "{" in text:
        text = _TRAILER.sub("", text)
    return _ONLY_DELIMITERS.sub("\n", text), notes


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    lines = (match[0][1:] for match in re.finditer(r"\n[^\n]*", text))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _named_ends(headings: list[str]) -> tuple[int, int] | None:
    plain = set(map(plain_heading, headings))
    for source, target in _PAIRS:
        if source in plain and target in plain:
            places = find_columns(headings, {"source": [source], "target": [target]})
            return places["source"], places["target"]
    return None


def _find_layout(text: str) -> _Layout:
    if not (lines := list(islice(_lines(text), MOST_TITLE_ROWS + 1))):
        raise InputError("it has no edges. Write one on each line, as in '0 1'.")
    for (number, line), (_, below) in zip(lines, lines[1:] + lines[-1:], strict=True):
        headings = line_cells(line, delimiter := line_delimiter(line))
        # Between blanks, a title such as "links from A to B" would pass for headings.
        is_title = delimiter == BLANKS and len(line_cells(below, delimiter)) not in (len(headings), len(headings) + 1)
        if (ends := _named_ends(headings)) and not is_title:
            if repeated := repeated_heading(headings, ends):
                raise _LineError(number, line, f"has two columns named '{repeated}'. Keep one.")
            above = lines.index((number, line))
            notes = (f"The graph's file has {counted(above, 'line')} above its headings, taken as a title.",)
            return _headed(headings, ends, delimiter, number, below)._replace(notes=notes if above else ())
    (number, line), rest = lines[0], [line for _, line in lines[1:]]
    delimiter = "\t" if _has_spaced_thousands([line, *rest]) else line_delimiter(line)
    cells = line_cells(line, delimiter)
    if len(cells) < 2:
        raise _LineError(
            number, line, "is not two nodes. Write an edge on each line, as in '0 1', and # before a title."
        )
    # As pandas and R write a table: first come row numbers, which have no heading.
    is_indexed = len(cells) > 2 and not cells[0] and (cells[1:3] == ["0", "1"] or not _are_numbers(cells[1:2]))
    are_numbers = bool(rest) and all(_are_numbers(line_cells(below, delimiter)[:2]) for below in rest)
    has_words = not any(map(_NUMBER.fullmatch, cells[:2]))
    is_over_weights = len(cells) > 2 and not _are_numbers(cells[2:3]) and bool(rest) and cells[2] != ""
    is_over_weights = is_over_weights and all(_are_numbers(line_cells(below, delimiter)[2:3]) for below in rest)
    if is_indexed or (has_words and (are_numbers or is_over_weights)):
        first = int(is_indexed)
        note = f"The graph's edges were read from the columns {cells[first][:40]!r} and {cells[first + 1][:40]!r}."
        layout = _headed(cells, (first, first + 1), delimiter, number, rest[0] if rest else line)
        return layout._replace(notes=(note,))
    further = [cell for cell in cells[2:] if cell]
    if len(further) > _MOST_BARE_COLUMNS - 2 or (further and not _are_numbers(further[:1])):
        remedy = "Name two columns `source` and `target` in a first line, or put # before a title."
        raise _LineError(number, line, f"is not two nodes and a weight. {remedy}")
    if has_words and not any(text.count(cell) > 1 for cell in cells[:2]):
        note = (
            f"The graph's first line, {line.strip()[:60]!r}, was read as an edge. If it has headings, put # before it."
        )
        return _Layout(delimiter, len(cells), (0, 1), notes=(note,))
    return _Layout(delimiter, len(cells), (0, 1))


def _has_spaced_thousands(lines: list[str]) -> bool:
    """As in '1 200<tab>4 500'. Lines that are all like '1 200<tab>4' are two nodes and a weight."""
    if not all(map(_SPACED_IDS.fullmatch, lines)):
        return False
    shapes = {tuple(" " in cell for cell in line.split("\t")) for line in lines}
    return len(shapes) > 1 or shapes == {(True, True)}


def _are_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def _headed(headings: list[str], ends: tuple[int, int], delimiter: str, line: int, below: str) -> _Layout:
    # A first column of row numbers has no heading, and no cell above it, in what R's write.table saves.
    cells = line_cells(below, delimiter)
    shift = int(len(cells) == len(headings) + 1 and cells[0] in ("0", "1") and below.startswith('"'))
    return _Layout(delimiter, len(headings) + shift, (ends[0] + shift, ends[1] + shift), line)


def _columns(text: str, layout: _Layout, dtype: type | str) -> Iterator[Any]:
    """Piece by piece, the sources and then the targets."""
    # A first row of our own fixes the width, so that the parser refuses a row with more. One spare cell lets rows end
    # with a delimiter.
    lead, start, edges = layout.delimiter.join("0" * (layout.width + 1)), 0, 0
    while start < len(text) - 1:
        end = text.find("\n", min(start + _PIECE, len(text) - 1))
        try:
            table = pd.read_csv(
                io.StringIO(lead + text[start:end]),
                sep=r"\s+" if layout.delimiter == BLANKS else layout.delimiter,
                header=None,
                dtype={column: dtype if column in layout.ends else object for column in range(layout.width + 1)},
                na_filter=False,
                skipinitialspace=True,
                low_memory=False,
            )[1:]
        except pd.errors.ParserError:
            raise _first_fault(text, layout) from None
        if any(cell.strip() for cell in pd.unique(table[layout.width].to_numpy())):
            raise _first_fault(text, layout)
        check_size(0, edges := edges + len(table))
        yield from (table[column].to_numpy() for column in layout.ends)
        start = end


def _numbered(text: str, layout: _Layout) -> tuple[Ids, Ids, int, list[str]] | None:
    """As `_named`, if every id is a whole number."""
    try:
        with np.errstate(invalid="ignore"):
            pieces = list(_columns(text, layout, np.int64))
    except (ValueError, OverflowError, TypeError):
        return None
    if any(piece.dtype != np.int64 for piece in pieces):
        return None
    codes, ids = pd.factorize(np.concatenate(pieces[::2] + pieces[1::2]), sort=True)
    return codes[: len(codes) // 2], codes[len(codes) // 2 :], len(ids), []


def _named(text: str, layout: _Layout) -> tuple[Ids, Ids, int, list[str]]:
    """The edges' ends, the number of nodes, and notes."""
    codes, names = _short_names(text, layout) or _any_names(text, layout)
    spellings = [unicodedata.normalize("NFC", name.strip()) for name in names]
    ids: list[Any] = _grouped_numbers(spellings) or spellings
    nodes = sorted(set(ids))
    in_order = np.fromiter(map(dict(zip(nodes, count())).__getitem__, ids), np.int32, len(ids))
    notes = []
    if ids is spellings:
        words = list(islice((name for name in map(str, nodes) if not _NUMBER.fullmatch(name)), _MOST_STRAY_NAMES + 1))
        strays = words if len(words) <= min(_MOST_STRAY_NAMES, len(nodes) // 4) else []
        if strays or nodes[:1] == [""]:
            raise _first_fault(text, layout, strays)
        if alike := len(nodes) - len(set(map(str.lower, spellings))):
            found = f"The graph's file has {counted(alike, 'name')} that only letter case tells from another."
            notes.append(f"{found} Each is a node of its own.")
    return in_order[codes[: len(codes) // 2]], in_order[codes[len(codes) // 2 :]], len(nodes), notes


def _grouped_numbers(names: list[str]) -> list[int] | None:
    """Ids that a spreadsheet has shown with thousands marks, as in 1,200."""
    for mark in ",. ":
        # Beside 1200, a point is no such mark.
        plain = r"\d{1,3}" if mark == "." else r"\d{1,18}"
        number = re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){{1,5}}|{plain}", re.ASCII)
        if all(map(number.fullmatch, names)):
            return [int(name.replace(mark, "")) for name in names]
    return None


def _short_names(text: str, layout: _Layout) -> tuple[Ids, list[str]] | None:
    """As `_any_names`, but several times faster: names are compared as 8-byte words, with no object for each cell."""
    cells = 2 * text.count("\n")
    widths = (width for width in _NAME_WIDTHS if cells * width <= _MOST_NAME_BYTES)
    if not (pieces := next(filter(None, (_padded(text, layout, width) for width in widths)), None)):
        return None
    pieces = pieces[::2] + pieces[1::2]
    words = [piece.view(np.uint64).reshape(len(piece), piece.itemsize // 8) for piece in pieces]
    codes = pd.factorize(np.concatenate([piece[:, 0] for piece in words]))[0]
    for place in range(1, words[0].shape[1]):
        more, kinds = pd.factorize(np.concatenate([piece[:, place] for piece in words]))
        codes *= len(kinds)
        codes += more
        del more
        codes = pd.factorize(codes)[0]
    check_size(nodes := int(codes.max(initial=-1)) + 1)
    names, start = np.empty(nodes, pieces[0].dtype), 0
    for piece in pieces:
        names[codes[start : (start := start + len(piece))]] = piece
    return codes, [name.decode() for name in names.tolist()]


def _padded(text: str, layout: _Layout, width: int) -> list[Any] | None:
    """None if a name fills the width, as the parser cuts longer ones without a word."""
    pieces = []
    for column in _columns(text, layout, f"S{width}"):
        pieces.append(piece := np.ascontiguousarray(column, f"S{width}"))
        if piece.view(np.uint8)[width - 1 :: width].any():
            return None
    return pieces


def _any_names(text: str, layout: _Layout) -> tuple[Ids, list[str]]:
    """The sources and then the targets, as places in a list of names."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    pieces = []
    for column in _columns(text, layout, object):
        pieces.append(np.fromiter(map(numbers.__getitem__, column), np.int32, len(column)))
        check_size(len(numbers))
    return np.concatenate(pieces[::2] + pieces[1::2]), list(numbers)


def _first_fault(text: str, layout: _Layout, strays: Sequence[str] = ()) -> InputError:
    """The fast parser knows that there is one, but not where."""
    for number, line in _lines(text):
        cells = line_cells(line, layout.delimiter) + [""] * layout.width
        if any(cells[layout.width :]) or len(cells) > 2 * layout.width + 1:
            remedy = "Write one edge on each line, with quotes around a name that has a space or a comma."
            return _LineError(number, line, f"has more than the {layout.width} cells of the first row. {remedy}")
        if not all(ends := [cells[column] for column in layout.ends]):
            return _LineError(number, line, "lacks one of an edge's two nodes. Complete it, or put # before it.")
        if stray := next((name for name in ends if name in strays), None):
            remedy = "Give it a number too, or put # before the line."
            return _LineError(number, line, f"names the node {stray[:40]!r}, where the others are numbers. {remedy}")
    return InputError("it cannot be read as an edge list. Write two nodes on each line, as in '0 1'.")
