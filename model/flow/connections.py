"""A job's connections: gloo's messages, which wait for the receiver's notice, its rings, and plain TCP."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

from trainbed.model.demands import socket_buffer
from trainbed.model.flow.agenda import Action
from trainbed.model.flow.fabric import Fabric
from trainbed.model.flow.messages import LocalSender, Sender
from trainbed.model.flow.ports import Outlet
from trainbed.model.flow.ring import GLOO_HEADER, Ring
from trainbed.model.flow.streams import Stream
from trainbed.model.plan import Plan
from trainbed.topologies.network import TCP_IP_HEADERS
from trainbed.topologies.routes import NodePath
from trainbed.workloads.program import Job, Kind, Step

Pair = tuple[int, int]
_Key = tuple[int, int, int]  # source, target, tag
_T = TypeVar("_T")


class _Meetings(Generic[_T]):
    """Pairs offers with takers of the same key, in order, whichever comes first."""

    def __init__(self) -> None:
        self._offers: dict[_Key, deque[_T]] = defaultdict(deque)
        self._takers: dict[_Key, deque[Callable[[_T], object]]] = defaultdict(deque)

    def offer(self, key: _Key, item: _T) -> None:
        if key in self._takers:
            _pop(self._takers, key)(item)
        else:
            self._offers[key].append(item)

    def take(self, key: _Key, taker: Callable[[_T], object]) -> None:
        if key in self._offers:
            taker(_pop(self._offers, key))
        else:
            self._takers[key].append(taker)


def _pop(queues: dict[_Key, deque[_T]], key: _Key) -> _T:
    return queues[key].popleft() if len(queues[key]) > 1 else queues.pop(key)[0]


class Connections:
    def __init__(
        self, plan: Plan, job: Job, fabric: Fabric, outlets: Callable[[NodePath], Sequence[Outlet]], unbound: bool
    ) -> None:
        """With `unbound`, no window and no round trip limits a rate."""
        self._plan, self._job, self._fabric, self._outlets, self._unbound = plan, job, fabric, outlets, unbound
        self.streams: dict[Pair, list[Stream]] = {pair: [] for pair in sorted(job.crossings)}
        self.waits: Counter[str] = Counter()  # the time that windows and round trips cost its senders, by cause
        self._notices: _Meetings[Action] = _Meetings()
        self._arrivals: _Meetings[None] = _Meetings()
        self._senders: dict[Pair, Sender | LocalSender] = {}
        self._rings: dict[tuple[int, ...] | None, Ring] = {}
        for rank, program in enumerate(job.programs):
            for step in program:
                if step.kind is Kind.SEND and step.peer is not None and (rank, step.peer) not in self._senders:
                    self._open_senders(rank, step.peer)
                elif step.kind is Kind.ALLREDUCE and step.group not in self._rings:
                    ranks = job.members(step)
                    self._rings[step.group] = Ring(
                        fabric, len(ranks), list(self._ring_streams(ranks)), self.waits, unbound
                    )

    def receive(self, rank: int, step: Step, arrived: Action, in_advance: bool = False) -> None:
        """One that is posted `in_advance` of the job's start has given its notice by then."""
        assert step.peer is not None
        key = step.peer, rank, step.tag
        if not self._job.uses_gloo:
            self._arrivals.take(key, lambda _: self._fabric.agenda.call_later(0, arrived))
        elif in_advance:
            self._notices.offer(key, arrived)
        else:
            self._senders[rank, step.peer].send(GLOO_HEADER, partial(self._notices.offer, key, arrived))

    def transmit(self, rank: int, step: Step, ended: Action) -> None:
        if step.peer is None:
            self._rings[step.group].enter(step.bytes, ended)
            return
        key, sender = (rank, step.peer, step.tag), self._senders[rank, step.peer]
        if self._job.uses_gloo:
            self._notices.take(key, lambda arrived: sender.send(step.bytes + 2 * GLOO_HEADER, arrived, ended))
        else:
            sender.send(step.bytes, partial(self._arrivals.offer, key, None), ended)

    def _open_senders(self, a: int, b: int) -> None:
        if (a, b) not in self.streams:
            self._senders[a, b] = self._senders[b, a] = LocalSender(self._fabric.agenda)
            return
        for pair, stream in zip(((a, b), (b, a)), self._open(a, b), strict=True):
            buffer = socket_buffer(self._plan, self._job.hosts[pair[0]])
            self._senders[pair] = Sender(self._fabric, stream, buffer, self.waits)

    def _ring_streams(self, ranks: Sequence[int]) -> Iterator[Stream]:
        edges = [edge for place, rank in enumerate(ranks) if (edge := (rank, ranks[place - 1])) in self.streams]
        if len(ranks) == 2 and edges:
            yield from self._open(*ranks)
        else:
            yield from (self._open(*edge)[0] for edge in edges)

    def _open(self, a: int, b: int) -> tuple[Stream, Stream]:
        paths = [self._outlets(self._plan.cluster.jobs[self._job.name].paths[pair]) for pair in ((a, b), (b, a))]
        segment = min(port.link.mtu for path in paths for port in path) - TCP_IP_HEADERS
        there, back = (Stream(self._plan, self._job, path, segment) for path in paths)
        for pair, stream, other in (((a, b), there, back), ((b, a), back, there)):
            stream.connect(other, self._unbound)
            self.streams[pair].append(stream)
        return there, back
