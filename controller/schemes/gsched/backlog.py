"""How much each job has left to send: as its hosts count it, and as a controller follows it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trainbed.controller.schemes.traffic import (
    TINY,
    CollectiveId,
    CollectiveIds,
    Pair,
    is_collective,
    members,
    outgoing,
)
from trainbed.core.decisions import Decision, ReadCounters, Send
from trainbed.core.events import Counters, Message, TransferBegan, TransferEnded
from trainbed.core.scheme import Cluster, HostHalf, JobInfo


class BacklogReporter(HostHalf):
    """Answers any message with the bytes that its connections have yet to deliver, by job and pair of ranks."""

    _ignores_round_trips = True

    def __init__(self, cluster: Cluster, host: str) -> None:
        super().__init__(cluster, host)
        self._left: dict[str, dict[Pair, float]] = defaultdict(lambda: defaultdict(float))
        self._acked: Counter[tuple[str, Pair]] = Counter()
        self._added: Counter[tuple[str, Pair]] = Counter()
        self._questions = 0

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        for pair, size in outgoing(event, self.cluster.jobs[event.job]).items():
            self._added[event.job, pair] += size
        yield ReadCounters()

    def on_message(self, event: Message) -> Iterator[Decision]:
        self._questions += 1
        yield ReadCounters()

    def on_counters(self, event: Counters) -> Iterator[Decision]:
        for socket in event.sockets:
            left, pair = self._left[socket.job], (socket.source, socket.target)
            key = socket.job, pair
            if socket.bytes_acked == self._acked.get(key) and key not in self._added:
                continue
            # Never below zero, so that the bytes of headers do not add up from one transfer to the next.
            left[pair] = max(left[pair] - socket.bytes_acked + self._acked[key], 0)
            left[pair] += self._added.pop(key, 0)
            self._acked[key] = socket.bytes_acked
        for _ in range(self._questions):
            yield Send({job: dict(left) for job, left in self._left.items()})
        self._questions = 0


@dataclass(eq=False)
class _Collective:
    absent: int  # ranks that have yet to begin it
    unfinished: set[int]
    senders: dict[int, list[int]] = field(default_factory=dict)  # by the rank that they send to


@dataclass(eq=False)
class _Part:
    """What one transfer puts on one connection."""

    size: int
    collective: _Collective | None

    @property
    def moves(self) -> bool:
        """A collective gets nowhere until its last rank is in."""
        return self.size > TINY and not (self.collective and self.collective.absent)


class Backlog:
    """One job's open transfers. Events bound what is left; reports and estimates fill in between."""

    def __init__(self, job: JobInfo) -> None:
        self.job = job
        self.active = False  # whether any of them moves
        self.version = 0  # rises whenever `active`, `left` or `usual` may have changed
        self.left: dict[Pair, float] = {}
        self.usual: dict[Pair, float] = {}  # the latest transfer of each connection, but for tiny collectives
        self._open: dict[Pair, list[_Part]] = {}
        self._bounds: dict[Pair, tuple[int, int]] = {}  # the least and most that can be left
        self._is_in_bounds = True  # False from when they change until the next estimate
        self._ids = CollectiveIds()
        self._collectives: dict[CollectiveId, _Collective] = {}
        self._iteration = -1
        self._begun: Counter[Pair] = Counter()  # in that iteration

    @property
    def senders(self) -> list[str]:
        return list(dict.fromkeys(self.job.hosts[source] for source, _ in self.left))

    def to_the_end(self, volumes: Mapping[Pair, float]) -> Mapping[Pair, float]:
        """What is left of an iteration that sends these volumes in all, or all of the next once it is through."""
        left = {pair: self.left.get(pair, 0) + max(size - self._begun[pair], 0) for pair, size in volumes.items()}
        return self.left | left if self.active or max(left.values()) > TINY else volumes

    def began(self, event: TransferBegan) -> None:
        collective = None
        if is_collective(event):
            ranks = members(event, self.job)
            collective = self._collectives.setdefault(self._ids.began(event), _Collective(len(ranks), set(ranks)))
            collective.absent -= 1
        if event.iteration > self._iteration:
            self._iteration, self._begun = event.iteration, Counter()
        for pair, size in outgoing(event, self.job).items():
            if event.iteration == self._iteration:
                self._begun[pair] += size
            if size > TINY or not collective or pair not in self.usual:
                self.usual[pair] = size
            if collective:
                source, target = pair
                if target not in collective.unfinished:
                    continue  # the news of its arrival came first
                collective.senders.setdefault(target, []).append(source)
            self._open.setdefault(pair, []).append(_Part(size, collective))
            self.left[pair] = self.left.get(pair, 0) + size
            self._set_bounds(pair)
        self._set_active()

    def ended(self, event: TransferEnded) -> None:
        """Only a receiver's end counts: a sender's comes before its data has left."""
        if event.kind == "receive":
            source = self._any_source(event.rank) if event.peer is None else event.peer
            self._arrived((source, event.rank), None, event.bytes)
        elif is_collective(event) and (name := self._ids.ended(event)):
            collective = self._collectives[name]
            for source in collective.senders.pop(event.rank, ()):
                self._arrived((source, event.rank), collective)
            collective.unfinished.remove(event.rank)
            if not collective.unfinished:
                del self._collectives[name]
        self._set_active()

    def correct(self, left: Mapping[Pair, float]) -> None:
        for pair in left.keys() & self.left.keys():
            least, most = self._bounds[pair]
            size = min(max(left[pair], least), most)
            if size != self.left[pair]:
                self.left[pair] = size
                self.version += 1

    def shrink(self, kept: float) -> None:
        """To that share of what is left, as far as events allow."""
        if kept == 1 and self._is_in_bounds:
            return
        self._is_in_bounds = True
        self.version += 1
        for pair, size in self.left.items():
            least, most = self._bounds[pair]
            estimate = size * kept
            self.left[pair] = estimate if least <= estimate <= most else min(max(estimate, least), most)

    def _set_active(self) -> None:
        self.version += 1
        self.active = any(part.moves for parts in self._open.values() for part in parts)

    def _set_bounds(self, pair: Pair) -> None:
        first, total = self._open[pair][0], sum(part.size for part in self._open[pair])
        # Messages arrive in order, while collectives that are open together move together.
        least = 1 if first.collective else total - first.size + 1
        self._bounds[pair] = least, total
        self._is_in_bounds = False

    def _any_source(self, rank: int) -> int:
        """For a script's receive that names no sender."""
        sending = (pair for pair, parts in self._open.items() if not all(part.collective for part in parts))
        return next((source for source, target in sending if target == rank), rank)

    def _arrived(self, pair: Pair, collective: _Collective | None, size: int | None = None) -> None:
        parts = self._open.get(pair, [])
        alike = [part for part in parts if part.collective is collective]
        if alike:
            parts.remove(next((part for part in alike if part.size == size), alike[0]))  # background flows overtake
            if parts:
                self.left[pair] = min(self.left[pair], sum(part.size for part in parts))
                self._set_bounds(pair)
            else:
                del self.left[pair], self._open[pair], self._bounds[pair]
