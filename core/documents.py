"""Users' YAML as plain data that remembers where each value came from."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trainbed.core.errors import InputError, KeyPath

_MAX_FILE_BYTES = 4_000_000
_MAX_VALUES = 200_000
_MAX_DEPTH = 30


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


def read_text(path: Path, most_bytes: int = _MAX_FILE_BYTES) -> str:
    """A text file in any encoding that editors save."""
    try:
        with open(path, "rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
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


def parse_yaml(text: str, name: str) -> Document:
    document = Document(name)
    try:
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        remedy = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Check indentation and brackets."
        if error.context_mark and error.context_mark.line + 1 != line:
            remedy = f"{remedy[:-1]}, from line {error.context_mark.line + 1} on."
        raise InputError(f"{name}:{line}: not valid YAML: {error.problem}. {remedy}") from None
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}. Is it the right file?") from None
    if root is not None:
        document.data = _convert(root, (), document)
    return document


def _convert(node: Node, path: KeyPath, document: Document) -> Any:
    place = document.places.setdefault(path, f"{document.name}:{node.start_mark.line + 1}")
    if len(path) > _MAX_DEPTH or len(document.places) > _MAX_VALUES:
        raise InputError(f"{place}: over {_MAX_DEPTH} levels or {_MAX_VALUES} values. Does an alias repeat itself?")
    if isinstance(node, SequenceNode):
        return [_convert(item, (*path, index), document) for index, item in enumerate(node.value)]
    if isinstance(node, MappingNode):
        mapping = {}
        for key, (key_node, value) in _entries(node, document.name, 0).items():
            document.places[(*path, key)] = f"{document.name}:{key_node.start_mark.line + 1}"
            mapping[key] = _convert(value, (*path, key), document)
        return mapping
    if not str(node.tag).endswith(":null"):
        return node.value
    if path and not node.value:
        raise InputError(document.describe(path, "it has no value. Give it one, or remove it for the default."))
    return None


def _entries(node: MappingNode, name: str, depth: int) -> dict[str, tuple[Node, Node]]:
    """A mapping's entries, with those that `<<` merges in."""
    merged: dict[str, tuple[Node, Node]] = {}
    own: dict[str, tuple[Node, Node]] = {}
    for key, value in node.value:
        place = f"{name}:{key.start_mark.line + 1}"
        if not isinstance(key, ScalarNode):
            raise InputError(f"{place}: a key must be a plain word. Check the brackets.")
        if key.value in own:
            first = own[key.value][0].start_mark.line + 1
            raise InputError(f"{place}: '{key.value}' is already set on line {first}. Keep one of the two.")
        if key.value != "<<":
            own[key.value] = (key, value)
            continue
        for source in value.value if isinstance(value, SequenceNode) else [value]:
            if not isinstance(source, MappingNode) or depth > 5:
                raise InputError(f"{place}: '<<' takes an alias of a mapping, at most 5 deep, as in '<<: *defaults'.")
            merged = _entries(source, name, depth + 1) | merged
    return merged | own
