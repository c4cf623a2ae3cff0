"""The keys of an experiment file, which may be in any letter case unless they are names of the user's own."""

from pathlib import Path

from trainbed.core.documents import Document, parse_yaml, read_text
from trainbed.core.errors import KeyPath

_VARIANT_KEYS = ("base", "cc")


def usual_key(path: KeyPath, key: str) -> str:
    """For a key of the mapping at `path`. A scheme's parameters are matched later, once its class is known."""
    if path[:1] == ("schemes",):
        return key.lower() if len(path) == 2 and key.lower() in _VARIANT_KEYS else key
    return key if path[-1:] in (("env",), ("layers_on",)) else key.lower()


def read_experiment_text(file: Path) -> Document:
    document = parse_yaml(read_text(file), str(file), usual_key)
    document.folder = file.parent
    return document
