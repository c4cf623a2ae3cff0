"""Carries clients' connections into a guest. It shares only files with the machine, so each chunk is a file."""

import itertools
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainbed.testbed.live.server import listen_at

POLL_S = 0.02
DRAIN_S = 5 * POLL_S  # for the last chunks to get through
_CHUNK = 1 << 20
_WINDOW = 16  # chunks that may wait


def open_outer_end(address: Path, spool: Path, guest_lives: Callable[[], bool]) -> None:
    """On the machine, for as long as this process lives."""
    spool.mkdir()
    listener = listen_at(address)

    def accept() -> None:
        for number in itertools.count():
            client, _ = listener.accept()
            folder = spool / str(number)
            folder.mkdir()
            _join(client, folder / "in", folder / "out", guest_lives)

    _in_background(accept)


def serve_inner_end(address: Path, spool: Path) -> None:
    for number in itertools.count():
        folder, inner = spool / str(number), socket.socket(socket.AF_UNIX)
        while not folder.exists():
            time.sleep(5 * POLL_S)
        with suppress(OSError):  # the server has closed, which the client learns from an empty stream
            inner.connect(str(address))
        _join(inner, folder / "out", folder / "in", lambda: True)


def _join(connection: socket.socket, outgoing: Path, incoming: Path, peer_lives: Callable[[], bool]) -> None:
    _in_background(lambda: _spool(connection, outgoing))
    _in_background(lambda: _unspool(incoming, connection, peer_lives))


def _spool(connection: socket.socket, stem: Path) -> None:
    """An empty chunk ends the stream."""
    for number in itertools.count():
        while Path(f"{stem}-{number - _WINDOW}").exists():
            time.sleep(POLL_S)
        chunk = b""
        with suppress(OSError):
            chunk = connection.recv(_CHUNK)
        stem.write_bytes(chunk)
        stem.rename(f"{stem}-{number}")
        if not chunk:
            return


def _unspool(stem: Path, connection: socket.socket, peer_lives: Callable[[], bool]) -> None:
    for number in itertools.count():
        path = Path(f"{stem}-{number}")
        while not path.exists() and peer_lives():
            time.sleep(POLL_S)
        chunk = path.read_bytes() if path.exists() else b""
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the other side must still be able to finish
            if chunk:
                connection.sendall(chunk)
            else:
                connection.shutdown(socket.SHUT_WR)
        if not chunk:
            return


def _in_background(task: Callable[[], None]) -> None:
    def quietly() -> None:
        with suppress(FileNotFoundError):  # the network has ended, and its folder is gone
            task()

    threading.Thread(target=quietly, daemon=True).start()
