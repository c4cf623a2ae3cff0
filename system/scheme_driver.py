"""Feeds events to one half of a scheme, keeps its timers, and hands its other decisions on."""

import time
from collections.abc import Callable

from trainbed.core.decision_checks import check_decision
from trainbed.core.decisions import Decision, HostDecision, ReadCounters, SetTimer, SwitchDecision
from trainbed.core.events import Counters, Event, Timer
from trainbed.core.layout import DECISIONS
from trainbed.core.scheme import Half, consult
from trainbed.core.units import SECOND, format_seconds
from trainbed.system.loop import Loop
from trainbed.system.mailbox import Mailbox
from trainbed.system.messages import Rows


class SchemeDriver:
    def __init__(
        self,
        half: Half,
        loop: Loop,
        queues: int,
        ecn: bool,
        apply: Callable[[HostDecision | SwitchDecision], None],
        read_counters: Callable[[], None],
    ) -> None:
        self._half, self._loop, self._queues, self._ecn = half, loop, queues, ecn
        self._apply, self._read_counters = apply, read_counters
        self._origin: int | None = None
        self._until_start: list[SetTimer | ReadCounters] = []
        self.stopped = False

    @property
    def started(self) -> bool:
        return self._origin is not None

    def elapsed_ns(self) -> int:
        return 0 if self._origin is None else time.monotonic_ns() - self._origin

    def prepare(self) -> None:
        self._carry_out(consult(self._half, None))

    def start(self, origin: int) -> None:
        self._origin = origin
        self._loop.call_at(origin, lambda: self._carry_out(list(self._until_start)))

    def deliver(self, event: Event) -> None:
        if not self.stopped:
            self._carry_out(consult(self._half, event))

    def deliver_counters(self, counters: Callable[[float], Counters], after: int = 0) -> None:
        """Read the counters now, and deliver them once their message has travelled."""
        event = counters(self.elapsed_ns() / SECOND)
        self._loop.call_later(after, lambda: self.deliver(event))

    def record(self, supervisor: Mailbox, node: str, decision: Decision) -> None:
        supervisor.post(Rows(DECISIONS, [(format_seconds(self.elapsed_ns()), node, repr(decision))]))

    def _carry_out(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            check_decision(decision, self._half.cluster, self._queues, self._ecn)
            if not isinstance(decision, SetTimer | ReadCounters):
                self._apply(decision)
            elif not self.started:
                self._until_start.append(decision)
            elif isinstance(decision, SetTimer):
                self._set_timer(decision)
            else:
                self._read_counters()

    def _set_timer(self, timer: SetTimer) -> None:
        self._loop.call_later(
            round(timer.delay * SECOND), lambda: self.deliver(Timer(self.elapsed_ns() / SECOND, timer.tag))
        )
