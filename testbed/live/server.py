"""The process that lets clients into a live network. Each session gets a process of its own."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from trainbed.system.libc import adopt_orphans, pidfd_open
from trainbed.system.loop import Loop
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


class Server:
    def __init__(self, path: Path, inbox: Mailbox, supervisor: Mailbox, handle: Callable[[Request], None]) -> None:
        """`handle` is a session's program. `Signal.FINISH` in the inbox ends all sessions."""
        self._inbox, self._supervisor, self._handle = inbox, supervisor, handle
        self._listener, self._loop = listen_at(path), Loop()
        self._sessions: dict[int, int] = {}  # process id to its descriptor

    def serve(self) -> None:
        closing: list[object] = []
        adopt_orphans()
        self._loop.on_readable(self._listener.fileno(), self._accept)
        self._loop.on_readable(self._inbox.fileno(), lambda: closing.append(self._inbox.take()))
        self._supervisor.post(Signal.READY)
        self._loop.run_until(lambda: closing)
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        for pid in self._sessions:
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_S + 1  # a client may have stopped reading
        while self._sessions and time.monotonic() < deadline:
            self._loop.run_for(10**7)
        _end_descendants()
        self._supervisor.post(Signal.READY)
        signal.pause()

    def _accept(self) -> None:
        accepted, _ = self._listener.accept()
        with Connection(accepted.detach()) as client:
            pid = os.fork()
            if not pid:
                try:
                    self._serve_client(client)
                finally:
                    os._exit(0)
        self._sessions[pid] = pidfd_open(pid)
        self._loop.on_readable(self._sessions[pid], partial(self._reap, pid))

    def _serve_client(self, client: Connection) -> None:
        threading.excepthook = threading.__excepthook__  # a session that fails must not end the run
        self._listener.close()
        with suppress(EOFError):
            request = client.recv()
            Session(client, request.terminal, partial(self._handle, request)).relay()

    def _reap(self, pid: int) -> None:
        self._loop.forget(self._sessions[pid])
        os.close(self._sessions.pop(pid))
        os.waitpid(pid, 0)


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
