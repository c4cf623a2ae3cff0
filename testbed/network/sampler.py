"""Samples every queue's counters and backlog while the jobs run."""

import time
from collections.abc import Callable, Sequence

from trainbed.core.events import QueueCounters
from trainbed.core.tables import TableWriter
from trainbed.core.units import format_seconds
from trainbed.model.demands import sample_interval, sample_times
from trainbed.model.plan import Plan
from trainbed.system.loop import Loop
from trainbed.testbed.network.links import Namespace


class Sampler:
    """Counters in the table start from zero at the run's start.

    A queue has a row whenever it changed or holds data, and at the sample before that, which shows when it woke.
    """

    def __init__(self, plan: Plan, namespaces: Sequence[Namespace], table: TableWriter, origin: int) -> None:
        self._namespaces, self._table, self._origin = namespaces, table, origin
        self._times = sample_times(plan, sample_interval(plan))
        self._hosts = {port.name for host in plan.network.hosts for port in plan.network.nics(host)}
        self._before = self._read()
        self.latest = dict(self._before)
        self.last_change = origin
        self._elapsed, self._written = 0, set(self._before)  # of the latest sample
        self.running = True
        table.add(self._row(0, counters) for counters in self._before.values())

    def start(self, loop: Loop, after_sample: Callable[[int], None]) -> None:
        def tick() -> None:
            if self.running:
                now = self.sample()
                after_sample(now)
                loop.call_at(self._origin + next(due for due in self._times if due > self._elapsed), tick)

        loop.call_at(self._origin + next(self._times), tick)

    def stop(self) -> None:
        self.running = False
        self.sample()

    def bytes_sent_by_hosts(self) -> int:
        return sum(now.bytes - self._before[key].bytes for key, now in self.latest.items() if now.port in self._hosts)

    def _read(self) -> dict[tuple[str, int], QueueCounters]:
        return {(queue.port, queue.queue): queue for namespace in self._namespaces for queue in namespace.queues()}

    def sample(self) -> int:
        now, current = time.monotonic_ns(), self._read()
        active = [key for key, counters in current.items() if counters != self.latest[key] or counters.backlog_bytes]
        woken = [self._row(self._elapsed, self.latest[key]) for key in active if key not in self._written]
        self._table.add([*woken, *(self._row(now - self._origin, current[key]) for key in active)])
        self.latest, self._elapsed, self._written = current, now - self._origin, set(active)
        if active:
            self.last_change = now
        return now

    def _row(self, elapsed: int, now: QueueCounters) -> tuple[object, ...]:
        before = self._before[now.port, now.queue]
        sent = now.bytes - before.bytes, now.packets - before.packets
        congestion = now.marks - before.marks, now.drops - before.drops
        return format_seconds(elapsed), now.port, now.queue, *sent, *congestion, now.backlog_bytes, now.backlog_packets
