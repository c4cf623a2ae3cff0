"""The chart library that a page holds. Bundling it takes seconds, so it is kept in the cache."""

import gzip
import zlib
from contextlib import suppress
from importlib import metadata

from trainbed.core.errors import MachineError
from trainbed.report.charts.converter import javascript_bundle
from trainbed.system.directories import cache_directories, require_safe_for_root, store_in_cache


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
            store_in_cache(library, entries[0])
    return library
