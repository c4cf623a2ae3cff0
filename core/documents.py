"""Users' YAML as plain data that remembers where each value came from."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trainbed.core.errors import InputError, KeyPath

MOST_FILE_BYTES = 4_000_000
MOST_VALUES = 200_000
MOST_LEVELS = 30
TOO_DEEP = f"it is nested over {MOST_LEVELS} levels deep. Check the brackets."
_TOO_MANY = f"it has over {MOST_VALUES:,} values"
_ENTRY = re.compile(r",(?![ \t]*+$)|^[ \t]*+[^#\s\]}]", re.MULTILINE)  # a line, or a comma within one

Spelling = Callable[[KeyPath, str], str]


@dataclass
class Document:
    """Every scalar is text or None: the schema decides what it means, so a job named `no` or `007` keeps its name."""

    name: str
    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)
    folder: Path = Path()

    def locate(self, file: Path, key: KeyPath) -> Path:
        """A file that `key` names. One from the command line is looked for where that was typed, and then here."""
        known = (key[:length] for length in range(len(key), 0, -1) if key[:length] in self.places)
        typed = self.places.get(next(known, ()), "").startswith("--")
        return (file if typed and file.exists() else self.folder / file).absolute()

    def describe(self, path: KeyPath, message: str) -> str:
        """A message led by the place of the nearest enclosing key, and the key itself."""
        known = (path[:length] for length in range(len(path), -1, -1) if path[:length] in self.places)
        place = self.places.get(next(known, ()), self.name)
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        return f"{place}: {key}: {message}" if key else f"{place}: {message}"


def read_text(path: Path, most_bytes: int = MOST_FILE_BYTES) -> str:
    """A text file in any encoding that editors save."""
    try:
        with open(path, "rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} has a character that no path can have. Remove that.") from None
    if len(raw) > most_bytes:
        limit = f"{most_bytes / 1e6:g} MB"
        raise InputError(f"{path}: it is over {limit}, the limit for such an input. Check that it is the right file.")
    if (text := decode_text(raw)) is None:
        raise InputError(f"{path}: it is not text. Save it as UTF-8.")
    return text


def decode_text(raw: bytes) -> str | None:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 0 in raw[:2]:
        encodings = ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
        except UnicodeDecodeError:
            continue
    return None


def as_written(path: KeyPath, key: str) -> str:
    return key


def in_lower_case(path: KeyPath, key: str) -> str:
    return key.lower()


def parse_yaml(text: str, name: str, spell: Spelling = as_written, *, allow_blanks: bool = False) -> Document:
    """`spell` gives a key of the mapping at a path its usual spelling. A blank is a key with no value."""
    # Parsing takes seconds a megabyte, so what is plainly too much is refused before it.
    if next(islice(_ENTRY.finditer(text), MOST_VALUES, None), None):
        raise InputError(f"{name}: {_TOO_MANY}. Check that it is the right file.")
    try:
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        remedy = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Check indentation and brackets."
        if error.context_mark and error.context_mark.line + 1 != line:
            remedy = f"{remedy[:-1]}, from line {error.context_mark.line + 1} on."
        raise InputError(f"{name}:{line}: not valid YAML: {error.problem}. {remedy}") from None
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # bad escapes and versions are no YAMLError
        problem = str(error).partition("\n")[0]
        raise InputError(f"{name}: not valid YAML: {problem}. Is it the right file?") from None
    document = Document(name)
    if root is not None:
        document.data = _Expansion(document, spell, allow_blanks).convert(root, ())
    return document


class _Expansion:
    """Turns nodes into plain data. Each use of an alias is a copy, so all that is copied counts towards the limits."""

    def __init__(self, document: Document, spell: Spelling, allow_blanks: bool) -> None:
        self._document, self._spell, self._allow_blanks = document, spell, allow_blanks
        self._values = self._characters = 0
        self._open: list[Node] = []

    def convert(self, node: Node, path: KeyPath) -> Any:
        places = self._document.places
        places.setdefault(path, self._place(node))
        self._count(node)
        if isinstance(node, SequenceNode):
            with self._inside(node):
                return [self.convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            with self._inside(node):
                entries = self._entries(node, path)
                places.update({(*path, key): self._place(key_node) for key, (key_node, _) in entries.items()})
                return {key: self.convert(value, (*path, key)) for key, (_, value) in entries.items()}
        if not str(node.tag).endswith(":null"):
            return node.value
        if path and not node.value and not self._allow_blanks:
            remedy = "Give it one, or remove it for the default."
            if str(path[-1])[:1].isdecimal() and isinstance(path[-1], str):
                remedy = "Between brackets a comma ends a value: write decimals with a point."
            raise InputError(self._document.describe(path, f"it has no value. {remedy}"))
        return None

    def _entries(self, node: MappingNode, path: KeyPath) -> dict[str, tuple[Node, Node]]:
        """A mapping's entries, with those that `<<` merges in."""
        own: dict[str, tuple[Node, Node]] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, ScalarNode):
                raise InputError(f"{self._place(key_node)}: a key must be a plain word. Check the brackets.")
            self._characters += len(key_node.value)
            if (key := self._spell(path, key_node.value)) in own:
                problem = f"'{key_node.value}' is already set on line {own[key][0].start_mark.line + 1}."
                raise InputError(f"{self._place(key_node)}: {problem} Keep one of the two.")
            own[key] = (key_node, value)
        if "<<" not in own:
            return own
        key_node, value = own.pop("<<")
        merged: dict[str, tuple[Node, Node]] = {}
        for source in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
            if not isinstance(source, MappingNode):
                raise InputError(f"{self._place(key_node)}: '<<' takes an alias of a mapping, as in '<<: *defaults'.")
            self._count(source, 1 + len(source.value))
            with self._inside(source):
                merged |= self._entries(source, path)
        return merged | own

    def _count(self, node: Node, values: int = 1) -> None:
        self._values += values
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if self._values > MOST_VALUES or self._characters > MOST_FILE_BYTES:
            problem = f"{_TOO_MANY} or {MOST_FILE_BYTES / 1e6:g} MB, with each alias counted as what it stands for."
            raise InputError(f"{self._place(node)}: {problem} Use fewer.")

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        if node in self._open:
            raise InputError(f"{self._place(node)}: an alias stands inside its own anchor, without end. Remove it.")
        if len(self._open) >= MOST_LEVELS:
            raise InputError(f"{self._place(node)}: {TOO_DEEP}")
        self._open.append(node)
        yield
        self._open.pop()

    def _place(self, node: Node) -> str:
        return f"{self._document.name}:{node.start_mark.line + 1}"
