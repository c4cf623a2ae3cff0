"""One vl-convert for many tests, since its start takes as long as thirty figures."""

import atexit
import functools
import pickle
import subprocess
import sys
from contextlib import suppress

from trainbed.report.charts import converter


@functools.cache
def _server():
    server = subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server


def _ask(request):
    server = _server()
    pickle.dump(request, server.stdin)
    server.stdin.flush()
    try:
        return pickle.load(server.stdout)
    except EOFError:
        _server.cache_clear()
        raise AssertionError("vl-convert failed: see the captured standard error") from None


def share_converter(monkeypatch):
    """For tests of what is drawn, and not of the process that draws it."""
    monkeypatch.setattr(converter, "_in_own_process", _ask)


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            pickle.dump(converter._serve(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.flush()
