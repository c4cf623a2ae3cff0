"""The processes of a run. When one dies, the run ends and says which."""

import os
import signal
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.system.children import REPORTED, fork_child
from trainbed.system.commands import describe_exit
from trainbed.system.libc import name_process, pidfd_open
from trainbed.system.loop import Loop
from trainbed.system.mailbox import Mailbox


class ProcessDied(RunError):
    """A process ended without giving a reason of its own."""


class Processes:
    def __init__(self, loop: Loop, logs: Path, inbox: Mailbox) -> None:
        self.loop, self._logs, self._inbox = loop, logs, inbox
        self._watches: dict[int, int] = {}
        self._roles: dict[int, tuple[str, str]] = {}  # each one's name and log

    def fork(self, name: str, title: str, log: str, main: Callable[[], None]) -> int:
        """`name` is for messages, and `title` for `ps`."""

        def titled() -> None:
            name_process(title)
            main()

        pid = fork_child(name, self._logs / log, self._inbox, titled)
        self._watches[pid], self._roles[pid] = pidfd_open(pid), (name, log)
        self.loop.on_readable(self._watches[pid], partial(self._died, pid))
        return pid

    def kill(self, pids: Collection[int]) -> ProcessDied | None:
        """Returns the error for one that had died already.

        All are stopped first, or a rank would report that one on its own host has closed their connection.
        """
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        states = {pid: os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT) for pid in pids}
        death = None
        for pid, state in states.items():
            os.kill(pid, signal.SIGKILL)
            code = self._reap(pid)
            had_ended = state and state.si_code != os.CLD_STOPPED
            if had_ended and code != REPORTED:
                death = death or self._death(pid, code)
        return death

    def kill_all(self) -> ProcessDied | None:
        return self.kill(list(self._watches))

    def _reap(self, pid: int) -> int:
        self.loop.forget(self._watches[pid])
        os.close(self._watches.pop(pid))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _died(self, pid: int) -> None:
        code = self._reap(pid)
        if code != REPORTED:  # otherwise its own account is in the mailbox
            raise self._death(pid, code)

    def _death(self, pid: int, code: int) -> ProcessDied:
        name, log = self._roles[pid]
        return ProcessDied(f"{name} {describe_exit(code)}. See logs/{log}.")
