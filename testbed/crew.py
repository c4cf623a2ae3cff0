"""The processes of a run. When one dies, the run ends and says which."""

import os
import signal
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.system.children import REPORTED, fork_child
from trainbed.system.commands import describe_exit
from trainbed.system.libc import name_process
from trainbed.system.loop import Loop
from trainbed.system.mailbox import Mailbox


class Crew:
    def __init__(self, loop: Loop, logs: Path, inbox: Mailbox) -> None:
        self.loop, self._logs, self._inbox = loop, logs, inbox
        self._watches: dict[int, int] = {}
        self._oom_kills = _oom_kills()

    def fork(self, name: str, title: str, log: str, main: Callable[[], None]) -> int:
        """`name` is for messages, and `title` for `ps`."""

        def titled() -> None:
            name_process(title)
            main()

        pid = fork_child(name, self._logs / log, self._inbox, titled)
        self._watches[pid] = os.pidfd_open(pid)
        self.loop.on_readable(self._watches[pid], partial(self._died, pid, name, log))
        return pid

    def dismiss(self, pids: Collection[int]) -> None:
        """All are stopped first, or a rank would report that one on its own host has closed their connection."""
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        for pid in pids:
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            self._reap(pid)

    def dismiss_all(self) -> None:
        self.dismiss(list(self._watches))

    def _reap(self, pid: int) -> int:
        self.loop.forget(self._watches[pid])
        os.close(self._watches.pop(pid))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _died(self, pid: int, name: str, log: str) -> None:
        code = self._reap(pid)
        if code != REPORTED:  # otherwise its own account is in the mailbox
            cause = "Memory ran out." if _oom_kills() > self._oom_kills else f"See logs/{log}."
            raise RunError(f"{name} {describe_exit(code)}. {cause}")


def _oom_kills() -> int:
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counters.get("oom_kill", 0))
