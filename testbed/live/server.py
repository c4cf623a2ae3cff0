"""The process that lets clients into a live network. Each session gets a process of its own."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import active_children
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkProcess
from pathlib import Path

from trainbed.system.libc import adopt_orphans
from trainbed.system.messages import Mailbox, Signal
from trainbed.testbed.live.protocol import Request
from trainbed.testbed.live.session import GRACE_S, Session


def listen_at(path: Path) -> socket.socket:
    """The path appears only once it can be connected to."""
    draft, listener = path.with_suffix(".new"), socket.socket(socket.AF_UNIX)
    listener.bind(str(draft))
    listener.listen()
    draft.rename(path)
    return listener


def serve_clients(path: Path, inbox: Mailbox, supervisor: Mailbox, handle: Callable[[Request], None]) -> None:
    """`handle` is a session's program. Any message in the inbox ends all sessions."""
    adopt_orphans()
    with listen_at(path) as listener:
        supervisor.post(Signal.READY)
        while inbox.fileno() not in wait([listener, inbox.fileno()]):
            accepted, _ = listener.accept()
            with Connection(accepted.detach()) as client:
                ForkProcess(target=_serve_client, args=(listener, client, handle)).start()
    sessions = active_children()
    for session in sessions:
        session.terminate()
    deadline = time.monotonic() + GRACE_S + 1  # a client may have stopped reading
    for session in sessions:
        session.join(max(deadline - time.monotonic(), 0))
    _end_descendants()
    supervisor.post(Signal.READY)
    signal.pause()


def _serve_client(listener: socket.socket, client: Connection, handle: Callable[[Request], None]) -> None:
    threading.excepthook = threading.__excepthook__  # a session that fails must not end the run
    listener.close()
    with suppress(EOFError):
        request = client.recv()
        Session(client, request.terminal, partial(handle, request)).relay()
    os._exit(0)  # with no wait for the timer of a hang-up


def _end_descendants() -> None:
    """What clients left in the background would go on sending while the run's packets are counted."""
    while children := [pid for pid in os.listdir("/proc") if pid.isdecimal() and _parent_of(pid) == os.getpid()]:
        for pid in map(int, children):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _parent_of(pid: str) -> int | None:
    try:
        _, _, after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")
        _state, parent, *_ = after_name.split()
        return int(parent)
    except (OSError, ValueError):
        return None
