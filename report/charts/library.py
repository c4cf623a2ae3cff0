"""The chart library that a page holds. Bundling it takes seconds, so it is kept in the cache."""

import gzip
import os
import tempfile
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.report.charts.converter import javascript_bundle
from trainbed.system.directories import cache_directories, require_safe_for_root


def compressed_library() -> bytes:
    """As gzip. A cache that cannot be used only costs time."""
    name = f"charts/vl-convert-{metadata.version('vl-convert-python')}.js.gz"
    entries = []
    with suppress(MachineError):
        entries = [require_safe_for_root(cache / name) for cache in cache_directories()]
    for entry in entries:
        with suppress(OSError, EOFError, zlib.error):
            library = entry.read_bytes()
            if gzip.decompress(library):  # which checks that it is whole
                return library
    library = gzip.compress(javascript_bundle().encode(), mtime=0)
    if entries:
        with suppress(OSError):
            _store(library, entries[0])
    return library


def _store(library: bytes, entry: Path) -> None:
    """By renaming, since other runs may be reading or writing it. Under sudo it stays root's, as the cache is."""
    for folder in (entry.parent.parent, entry.parent):
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        draft = Path(scratch, entry.name)
        draft.write_bytes(library)
        draft.chmod(0o644)
        os.replace(draft, entry)
