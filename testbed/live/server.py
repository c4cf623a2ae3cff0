"""The process that lets visitors into a live network. Each visit gets a process of its own."""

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
from trainbed.system.mailbox import Mailbox
from trainbed.system.messages import Signal
from trainbed.testbed.live.protocol import Visit
from trainbed.testbed.live.session import GRACE_S, Session


def listen_at(path: Path) -> socket.socket:
    """The path appears only once it can be connected to."""
    draft, listener = path.with_suffix(".new"), socket.socket(socket.AF_UNIX)
    listener.bind(str(draft))
    listener.listen()
    draft.rename(path)
    return listener


class Door:
    def __init__(self, path: Path, inbox: Mailbox, supervisor: Mailbox, admit: Callable[[Visit], None]) -> None:
        """`admit` is a visit's program. `Signal.FINISH` in the inbox ends all visits."""
        self._inbox, self._supervisor, self._admit = inbox, supervisor, admit
        self._listener, self._loop = listen_at(path), Loop()
        self._visits: dict[int, int] = {}  # process id to its descriptor

    def serve(self) -> None:
        closing: list[object] = []
        adopt_orphans()
        self._loop.on_readable(self._listener.fileno(), self._accept)
        self._loop.on_readable(self._inbox.fileno(), lambda: closing.append(self._inbox.take()))
        self._supervisor.post(Signal.READY)
        self._loop.run_until(lambda: closing)
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        for pid in self._visits:
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_S + 1  # a visitor may have stopped reading
        while self._visits and time.monotonic() < deadline:
            self._loop.run_for(10**7)
        _end_descendants()
        self._supervisor.post(Signal.READY)
        signal.pause()

    def _accept(self) -> None:
        with Connection(self._listener.accept()[0].detach()) as visitor:
            if not (pid := os.fork()):
                try:
                    self._attend(visitor)
                finally:
                    os._exit(0)
        self._visits[pid] = pidfd_open(pid)
        self._loop.on_readable(self._visits[pid], partial(self._reap, pid))

    def _attend(self, visitor: Connection) -> None:
        threading.excepthook = threading.__excepthook__  # a visit that fails must not end the run
        self._listener.close()
        with suppress(EOFError):
            visit = visitor.recv()
            Session(visitor, visit.terminal, partial(self._admit, visit)).relay()

    def _reap(self, pid: int) -> None:
        self._loop.forget(self._visits[pid])
        os.close(self._visits.pop(pid))
        os.waitpid(pid, 0)


def _end_descendants() -> None:
    """What visitors left in the background would go on sending while the run's packets are counted."""
    while children := [pid for pid in os.listdir("/proc") if pid.isdecimal() and _parent_of(pid) == os.getpid()]:
        for pid in map(int, children):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _parent_of(pid: str) -> int | None:
    try:
        return int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None
