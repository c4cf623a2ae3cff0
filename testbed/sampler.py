"""Samples every queue's counters and backlog while the jobs run."""

import time
from collections.abc import Callable, Sequence

from trainbed.core.events import QueueCounters
from trainbed.core.tables import TableWriter
from trainbed.core.units import format_seconds
from trainbed.model.demands import sample_interval
from trainbed.model.plan import Plan
from trainbed.system.loop import Loop
from trainbed.testbed.links import Namespace

_SAMPLES_BEFORE_THINNING = 1200


class Sampler:
    """Counters in the table start from zero at the run's start. A queue has a row whenever it changed or holds data."""

    def __init__(self, plan: Plan, namespaces: Sequence[Namespace], table: TableWriter, origin: int) -> None:
        self._namespaces, self._table, self._origin = namespaces, table, origin
        self._interval, self._adapts = sample_interval(plan), plan.sample_interval is None
        self._hosts = {plan.network.nic(host).name for host in plan.network.hosts}
        self._before = self._read()
        self.latest = dict(self._before)
        self.last_change = origin
        self._count = 0
        self.running = True
        table.add(self._row(0, counters) for counters in self._before.values())

    def start(self, loop: Loop, after_sample: Callable[[int], None]) -> None:
        def tick() -> None:
            if self.running:
                now = self.sample()
                after_sample(now)
                self._count += 1
                # A run that lasts far longer than expected is sampled ever more thinly.
                if self._adapts and self._count % _SAMPLES_BEFORE_THINNING == 0:
                    self._interval *= 2
                loop.call_at(now + self._interval - (now - self._origin) % self._interval, tick)

        loop.call_at(self._origin + self._interval, tick)

    def stop(self) -> None:
        self.running = False

    def bytes_sent_by_hosts(self) -> int:
        return sum(self.latest[key].bytes - self._before[key].bytes for key in self.latest if key[0] in self._hosts)

    def _read(self) -> dict[tuple[str, int], QueueCounters]:
        return {(queue.port, queue.queue): queue for namespace in self._namespaces for queue in namespace.queues()}

    def sample(self) -> int:
        now, current = time.monotonic_ns(), self._read()
        active = [
            counters for key, counters in current.items() if counters != self.latest[key] or counters.backlog_bytes
        ]
        self._table.add(self._row(now - self._origin, counters) for counters in active)
        self.latest = current
        if active:
            self.last_change = now
        return now

    def _row(self, elapsed: int, now: QueueCounters) -> tuple[object, ...]:
        before = self._before[now.port, now.queue]
        totals = now.bytes - before.bytes, now.packets - before.packets, now.marks - before.marks
        backlog = now.backlog_bytes, now.backlog_packets
        return format_seconds(elapsed), now.port, now.queue, *totals, now.drops - before.drops, *backlog
