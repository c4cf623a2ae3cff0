"""Aalo: a coflow drops a level at each threshold of the bytes that all its flows have sent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from annotated_types import Ge, Gt, Le

from trainbed.controller.schemes.baselines import Marking
from trainbed.controller.schemes.traffic import (
    CollectiveId,
    CollectiveIds,
    Pair,
    is_collective,
    outgoing,
    until_next_tick,
)
from trainbed.core.decisions import Decision, ReadCounters, Send, SetFlowQueue, SetQueue, SetTimer
from trainbed.core.events import Counters, Message, Timer, TransferBegan, TransferEnded
from trainbed.core.parameters import Bytes, Seconds
from trainbed.core.scheme import MAX_QUEUES, Cluster, HostHalf, Queue

_Ring = tuple[str, tuple[int, ...] | None]  # a job, and the group of a collective


class Coflow(NamedTuple):
    """A collective, with every rank's part in it, or one send."""

    job: str
    pair: Pair | None
    number: int
    group: tuple[int, ...] | None = None  # a collective's ranks, if not all

    @property
    def collective(self) -> CollectiveId | None:
        return None if self.pair else (self.group, self.number)


@dataclass
class _Flow:
    """A connection has one queue, so of the coflows that are open on it, the oldest decides."""

    coflow: Coflow
    sent_before: int = 0
    queue: int = 0
    written: bool = False
    behind: list[Coflow] = field(default_factory=list)


def queue_for(sent: int, parameters: "Aalo.Parameters") -> int:
    queue = 0
    while queue < parameters.queues - 1 and sent >= parameters.first_threshold * parameters.factor**queue:
        queue += 1
    return queue


class Daemon(HostHalf):
    """Reports its flows' bytes at every interval, and demotes on its own count until the coordinator's comes."""

    parameters: "Aalo.Parameters"
    _ignores_round_trips = True

    def __init__(self, cluster: Cluster, host: str) -> None:
        super().__init__(cluster, host)
        self._flows: dict[tuple[str, Pair], _Flow] = {}
        self._numbers: Counter[tuple[str, Pair]] = Counter()
        self._collective_ids: dict[str, CollectiveIds] = defaultdict(CollectiveIds)
        self._starting: list[tuple[str, Pair]] = []
        self._ticking = self._due = False

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        collective = self._collective_ids[event.job].began(event) if is_collective(event) else None
        for pair in outgoing(event, self.cluster.jobs[event.job]):
            key = event.job, pair
            if collective:
                group, number = collective
                coflow = Coflow(event.job, None, number, group)
            else:
                self._numbers[key] += 1
                coflow = Coflow(event.job, pair, self._numbers[key])
            flow = self._flows.get(key)
            if flow and not flow.written:
                flow.behind.append(coflow)
            else:
                yield self._start(pair, _Flow(coflow))
        yield ReadCounters()
        yield from self._tick(event.time)

    def on_transfer_ended(self, event: TransferEnded) -> Iterator[Decision]:
        collective = self._collective_ids[event.job].ended(event) if is_collective(event) else None
        for pair in outgoing(event, self.cluster.jobs[event.job]):
            flow = self._flows.get((event.job, pair))
            if flow is None:
                continue
            # Sends on one connection end in order.
            coflow = next((item for item in (flow.coflow, *flow.behind) if item.collective == collective), None)
            if coflow in flow.behind:
                flow.behind.remove(coflow)
            elif coflow and flow.behind:
                yield self._start(pair, _Flow(flow.behind[0], behind=flow.behind[1:]))
            elif coflow:
                flow.written = True
        if self._starting:
            yield ReadCounters()

    def on_timer(self, event: Timer) -> Iterator[Decision]:
        self._ticking, self._due = False, True
        if self._flows:
            yield ReadCounters()
            yield from self._tick(event.time)

    def on_counters(self, event: Counters) -> Iterator[Decision]:
        sent: Counter[Coflow] = Counter()
        for socket in event.sockets:
            key = socket.job, (socket.source, socket.target)
            for single in socket.flows or ():  # a background flow is a coflow by itself
                queue = queue_for(single.bytes_sent, self.parameters)
                if queue != single.queue:
                    yield SetFlowQueue(socket.job, queue, socket.source, socket.target, single.number)
            flow = self._flows.get(key)
            if flow is None:
                continue
            if key in self._starting:
                flow.sent_before = socket.bytes_acked
            elif flow.written and not socket.bytes_waiting:
                del self._flows[key]
            elif socket.flows is None:
                sent[flow.coflow] += socket.bytes_sent - flow.sent_before
        for coflow, size in sent.items():
            yield from self._demote(coflow, queue_for(size, self.parameters))
        if sent and self._due:
            yield Send(dict(sent))
        self._starting, self._due = [], False

    def on_message(self, event: Message) -> Iterator[Decision]:
        yield from self._demote(*event.body)

    def _start(self, pair: Pair, flow: _Flow) -> SetQueue:
        self._flows[flow.coflow.job, pair] = flow
        self._starting.append((flow.coflow.job, pair))
        return SetQueue(flow.coflow.job, 0, *pair)

    def _demote(self, coflow: Coflow, queue: int) -> Iterator[Decision]:
        for (job, pair), flow in self._flows.items():
            if queue > flow.queue and flow.coflow == coflow:
                flow.queue = queue
                yield SetQueue(job, queue, *pair)

    def _tick(self, now: float) -> Iterator[Decision]:
        """All hosts report at the same moments, so that their counts add up."""
        if not self._ticking:
            self._ticking = True
            yield SetTimer(until_next_tick(now, self.parameters.interval))


class Aalo(Marking):
    class Parameters(Marking.Parameters):
        first_threshold: Bytes = 10 * 2**20
        factor: Annotated[float, Gt(1), Le(1000)] = 10
        queues: Annotated[int, Ge(2), Le(MAX_QUEUES)] = MAX_QUEUES
        interval: Annotated[Seconds, Ge(1e-5)] = 0.002  # between a host's reports
        weighted: bool = False  # each queue gets twice the share of the next, instead of strict priority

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
            ring = coflow.job, coflow.group
            latest = self._latest.get(ring)
            if coflow.pair or (latest and coflow.number < latest.number):
                continue  # a send's own host knows all of it, and an older collective is nearly over
            if coflow != latest:
                self._latest[ring], self._sent[ring], self._announced[ring] = coflow, Counter(), 0
            self._sent[ring][event.host] = sent
            queue = queue_for(self._sent[ring].total(), self.parameters)
            if queue > self._announced[ring]:
                self._announced[ring] = queue
                yield from (Send((coflow, queue), host) for host in dict.fromkeys(self.cluster.jobs[coflow.job].hosts))
