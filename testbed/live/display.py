"""Lets a window opened inside the network reach the user's screen.

`ssh -X` offers the screen on a TCP port of the machine's loopback, and every node has a loopback of its own. A socket
in the file system is seen from all of them.
"""

import itertools
import os
import re
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainbed.system.commands import find_program
from trainbed.system.directories import temporary_directory
from trainbed.system.sudo import User

_SOCKETS = Path("/tmp/.X11-unix")
_FIRST_PORT, _FIRST_SPARE_DISPLAY = 6000, 100


@contextmanager
def reachable_display(environment: dict[str, str], user: User | None) -> Iterator[dict[str, str]]:
    """The environment, with a forwarded display replaced by one that leads to it."""
    forwarded = re.fullmatch(r"(?:localhost|127\.0\.0\.1):(\d+)(\.\d+)?", environment.get("DISPLAY", ""))
    entry = _xauth(["list", environment["DISPLAY"]], environment) if forwarded else ""
    cookie = " ".join(entry.split()[1:3])  # its kind and its digits
    if not forwarded or not cookie:
        yield environment
        return
    with (
        _spare_display(user) as (number, listener),
        tempfile.NamedTemporaryFile(prefix="trainbed-x", dir=temporary_directory()) as authority,
    ):
        _xauth(["-f", authority.name, "source", "-"], environment, f"add :{number} {cookie}\n")
        if user:
            os.chown(authority.name, *user)
        threading.Thread(target=_accept, args=(listener, _FIRST_PORT + int(forwarded[1])), daemon=True).start()
        yield environment | {"DISPLAY": f":{number}{forwarded[2] or ''}", "XAUTHORITY": authority.name}


def _xauth(arguments: list[str], environment: dict[str, str], script: str = "") -> str:
    program = find_program("xauth")
    if program is None:
        return ""
    # Without locks, which root would leave in the user's home.
    done = subprocess.run([program, "-i", *arguments], env=environment, input=script, capture_output=True, text=True)
    return done.stdout


@contextmanager
def _spare_display(user: User | None) -> Iterator[tuple[int, socket.socket]]:
    if not _SOCKETS.exists():
        _SOCKETS.mkdir(exist_ok=True)
        _SOCKETS.chmod(0o1777)
    number = next(n for n in itertools.count(_FIRST_SPARE_DISPLAY + os.getpid()) if not (_SOCKETS / f"X{n}").exists())
    path = _SOCKETS / f"X{number}"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        try:
            if user:
                os.chown(path, *user, follow_symlinks=False)
            yield number, listener
        finally:
            path.unlink()


def _accept(listener: socket.socket, port: int) -> None:
    with suppress(OSError):
        while True:
            window, _ = listener.accept()
            screen = socket.create_connection(("localhost", port))
            screen.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for ends in (window, screen), (screen, window):
                threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while content := source.recv(1 << 16):
            target.sendall(content)
        target.shutdown(socket.SHUT_WR)
