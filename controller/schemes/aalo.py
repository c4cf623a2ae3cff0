"""Aalo: a coflow drops a level at each threshold of the bytes that all its flows have sent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from trainbed.controller.schemes.baselines import Marking
from trainbed.controller.schemes.traffic import Pair, outgoing
from trainbed.core.decisions import Decision, ReadCounters, Send, SetQueue, SetTimer
from trainbed.core.events import Counters, Message, Timer, TransferBegan, TransferEnded
from trainbed.core.parameters import Bytes, Seconds
from trainbed.core.scheme import MAX_QUEUES, Cluster, HostHalf, Queue

_Ring = tuple[str, tuple[int, ...] | None]  # a job, and the group that reduces


@dataclass(frozen=True)
class Coflow:
    """A collective, with every rank's part in it, or one send."""

    job: str
    pair: Pair | None
    number: int
    group: tuple[int, ...] | None = None  # a collective's ranks, if not all


@dataclass
class _Flow:
    coflow: Coflow
    sent_before: int
    queue: int = 0
    written: bool = False


def queue_for(sent: int, parameters: "Aalo.Parameters") -> int:
    return sum(sent >= parameters.first_threshold * parameters.factor**step for step in range(parameters.queues - 1))


class Daemon(HostHalf):
    """Reports its flows' bytes at every interval, and demotes on its own count until the coordinator's comes."""

    parameters: "Aalo.Parameters"

    def __init__(self, cluster: Cluster, host: str) -> None:
        super().__init__(cluster, host)
        self._flows: dict[tuple[str, Pair], _Flow] = {}
        self._numbers: Counter[tuple[str, Pair]] = Counter()
        self._starting: list[tuple[str, Pair]] = []
        self._ticking = self._due = False

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        pair, _ = outgoing(event, self.cluster.jobs[event.job])
        if pair not in self.cluster.jobs[event.job].paths:
            return
        key = event.job, pair
        self._numbers[key] += 1
        coflow = Coflow(event.job, None if event.peer is None else pair, self._numbers[key], event.group)
        self._flows[key] = _Flow(coflow, 0)
        self._starting.append(key)
        yield SetQueue(event.job, 0, *pair)
        yield ReadCounters()
        yield from self._tick(event.time)

    def on_transfer_ended(self, event: TransferEnded) -> tuple[()]:
        job = self.cluster.jobs[event.job]
        if event.kind != "receive" and (pair := outgoing(event, job)[0]) in job.paths:
            self._flows[event.job, pair].written = True
        return ()

    def on_timer(self, event: Timer) -> Iterator[Decision]:
        self._ticking, self._due = False, True
        if self._flows:
            yield ReadCounters()
            yield from self._tick(event.time)

    def on_counters(self, event: Counters) -> Iterator[Decision]:
        sent: dict[Coflow, int] = {}
        for socket in event.sockets:
            key = socket.job, (socket.source, socket.target)
            if (flow := self._flows.get(key)) is None:
                continue
            if key in self._starting:
                flow.sent_before = socket.bytes_acked
            elif flow.written and not socket.bytes_waiting:
                del self._flows[key]
            else:
                sent[flow.coflow] = sent.get(flow.coflow, 0) + socket.bytes_sent - flow.sent_before
                yield from self._demote(flow.coflow, queue_for(sent[flow.coflow], self.parameters))
        if sent and self._due:
            yield Send(sent)
        self._starting, self._due = [], False

    def on_message(self, event: Message) -> Iterator[Decision]:
        yield from self._demote(*event.body)

    def _demote(self, coflow: Coflow, queue: int) -> Iterator[Decision]:
        for (job, pair), flow in self._flows.items():
            if flow.coflow == coflow and queue > flow.queue:
                flow.queue = queue
                yield SetQueue(job, queue, *pair)

    def _tick(self, now: float) -> Iterator[Decision]:
        """All hosts report at the same moments, so that their counts add up."""
        if not self._ticking:
            self._ticking, interval = True, self.parameters.interval
            yield SetTimer(interval * (int(now / interval + 1e-3) + 1) - now)


class Aalo(Marking):
    class Parameters(Marking.Parameters):
        first_threshold: Bytes = 10 * 2**20
        factor: Annotated[float, Gt(1), Le(1000)] = 10
        queues: Annotated[int, Ge(2), Le(MAX_QUEUES)] = MAX_QUEUES
        interval: Annotated[Seconds, Ge(1e-5)] = 0.002  # between a host's reports
        weighted: bool = False  # each queue gets twice the share of the next, instead of strict priority
        paced: bool = True  # or what waits in the host would keep its old tag

    parameters: Parameters
    host_half = Daemon
    note = "Aalo's coflows share a queue here. Its paper serves those of one queue in order of arrival."

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        count, weighted = self.parameters.queues, self.parameters.weighted
        self.queues = [Queue(0, 2 ** (count - 1 - index)) if weighted else Queue(index) for index in range(count)]
        self._latest: dict[_Ring, Coflow] = {}
        self._sent: dict[_Ring, Counter[str | None]] = defaultdict(Counter)
        self._announced: Counter[_Ring] = Counter()

    def on_message(self, event: Message) -> Iterator[Decision]:
        for coflow, sent in event.body.items():
            latest = self._latest.get(ring := (coflow.job, coflow.group))
            if coflow.pair or (latest and coflow.number < latest.number):
                continue  # a send's own host knows all of it, and an older collective is nearly over
            if coflow != latest:
                self._latest[ring], self._sent[ring], self._announced[ring] = coflow, Counter(), 0
            self._sent[ring][event.host] = sent
            if (queue := queue_for(self._sent[ring].total(), self.parameters)) > self._announced[ring]:
                self._announced[ring] = queue
                yield from (Send((coflow, queue), host) for host in dict.fromkeys(self.cluster.jobs[coflow.job].hosts))
