"""Opens the user's graph. Its format is told from its content, not from its name."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainbed.core.documents import decode_text
from trainbed.core.errors import InputError
from trainbed.workloads.gnn.graph import USE_A_PROFILE, Graph
from trainbed.workloads.gnn.npz_file import read_npz

MOST_TEXT_BYTES = 1_000_000_000

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_OTHER_FORMATS = {
    b"\x93NUMPY": "it is a single array. Save it with numpy.savez, as `edge_index`.",
    b"\x80": "it is a pickle, which could run code and is never loaded. Save its arrays with numpy.savez.",
    b"BZh9": "it is compressed with bzip2. Unpack it, or use gzip.",
    b"\xfd7zXZ": "it is compressed with xz. Unpack it, or use gzip.",
    b"version https://git-lfs": "it is a pointer of Git LFS. Fetch the file itself with `git lfs pull`.",
    b"<?xml": "it is XML. Save it as an edge list, as networkx.write_edgelist does.",
}


def fingerprint(path: Path) -> str:
    with _errors_naming(path):
        if path.exists() and not path.is_file():
            raise InputError("it is not a file. Name an edge list or an npz file.")
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def read_graph(path: Path) -> Graph:
    with _errors_naming(path):
        with open(path, "rb") as file:
            start = file.read(32)
        if start.startswith(_ZIP):
            return read_npz(path)
        for signature, problem in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise InputError(problem)
        from trainbed.workloads.gnn.edge_list import parse_edge_list  # pandas is slow to import

        return parse_edge_list(_text(path, start.startswith(_GZIP)))


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: it is damaged or cut short ({error}). Fetch or compress it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _text(path: Path, is_compressed: bool) -> str:
    with gzip.open(path) if is_compressed else open(path, "rb") as file:
        # Seeking unpacks without keeping anything, so a file that is too large never fills the memory.
        file.seek(MOST_TEXT_BYTES)
        if file.read(1):
            raise InputError(f"its text is over {MOST_TEXT_BYTES / 1e9:g} GB, the limit. {USE_A_PROFILE}")
        file.seek(0)
        text = decode_text(file.read())
    if "\0" in text:
        raise InputError("it is neither text nor an npz file. Save an edge list as UTF-8, with an edge on each line.")
    return text
