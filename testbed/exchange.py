"""The supervisor's side of the conversation with the other parts of a run, and with its launcher."""

import time
from collections.abc import Sequence
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.core.layout import COLUMNS, CONNECTIONS, DECISIONS, STEPS
from trainbed.core.tables import TableWriter
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.system.loop import Loop
from trainbed.system.mailbox import Mailbox
from trainbed.system.messages import Failed, IterationDone, Mailboxes, Rows, Signal
from trainbed.testbed.workspace import Workspace

_PATIENCE = 300 * SECOND


class Exchange:
    def __init__(self, plan: Plan, results: Path, workspace: Workspace) -> None:
        self._workspace, self._virtual = workspace, plan.clock == "virtual"
        self.unfinished = {(job.name, rank): job.iterations for job in plan.jobs for rank in range(len(job.hosts))}
        agents = {host: Mailbox() for host in plan.ranks_by_host}
        self.mail = Mailboxes(Mailbox(), Mailbox(), agents, {rank: Mailbox() for rank in self.unfinished})
        self.loop = Loop()
        self.loop.on_readable(self.mail.supervisor.fileno(), self._receive)
        self._tables = {name: TableWriter(results / name, COLUMNS[name]) for name in (STEPS, CONNECTIONS, DECISIONS)}
        self._ready = 0
        self._progress: tuple[str, float | None] = "", None

    def report(self, phase: str, done: float | None = None) -> None:
        if (phase, done) != self._progress:
            self._progress = phase, done
            self.report_alive()

    def report_alive(self) -> None:
        self._workspace.write_progress(*self._progress)

    def ask(self, mailboxes: Sequence[Mailbox], signal: Signal) -> None:
        for mailbox in mailboxes:
            mailbox.post(signal)
        self.await_ready(len(mailboxes))

    def await_ready(self, count: int) -> None:
        late: list[bool] = []
        self.loop.call_later(_PATIENCE, lambda: late.append(True))
        self.loop.run_until(lambda: self._ready >= count or late)
        if self._ready < count:
            raise RunError(f"{count - self._ready} of {count} parts never got ready ({self._progress[0].lower()}).")
        self._ready -= count

    def wait_until(self, monotonic_ns: int) -> None:
        self.loop.run_for(monotonic_ns - time.monotonic_ns())

    def round_time_after(self, margin: int) -> int:
        """On the virtual clock a whole second, so that how long set-up took cannot shift the kernel's ticks."""
        earliest = time.monotonic_ns() + margin
        return earliest + -earliest % SECOND if self._virtual else earliest

    def _receive(self) -> None:
        match self.mail.supervisor.take()[0]:
            case Signal.READY:
                self._ready += 1
            case Rows(table, rows):
                self._tables[table].add(rows)
            case IterationDone(job, rank, iteration):
                if iteration + 1 == self.unfinished[job, rank]:
                    del self.unfinished[job, rank]
            case Failed(reason):
                raise RunError(reason)
