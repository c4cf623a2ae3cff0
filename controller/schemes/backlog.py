"""How much each job has left to send: as its hosts count it, and as a controller follows it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trainbed.controller.schemes.traffic import Pair, incoming, is_whole_job_collective, outgoing
from trainbed.core.decisions import Decision, ReadCounters, Send
from trainbed.core.events import Counters, Message, TransferBegan, TransferEnded
from trainbed.core.scheme import Cluster, HostHalf, JobInfo

_TINY = 1000  # bytes. Such a message is on its way for a while, but keeps no link busy


@dataclass(frozen=True)
class BytesLeft:
    by_job: Mapping[str, Mapping[Pair, float]]


class BacklogReporter(HostHalf):
    """Answers any message with the bytes that its connections have yet to deliver."""

    def __init__(self, cluster: Cluster, host: str) -> None:
        super().__init__(cluster, host)
        self._left: dict[str, dict[Pair, float]] = defaultdict(lambda: defaultdict(float))
        self._acked: Counter[tuple[str, Pair]] = Counter()
        self._added: Counter[tuple[str, Pair]] = Counter()
        self._questions = 0

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        pair, size = outgoing(event, self.cluster.jobs[event.job])
        if pair in self.cluster.jobs[event.job].paths:
            self._added[event.job, pair] += size
            yield ReadCounters()

    def on_message(self, event: Message) -> Iterator[Decision]:
        self._questions += 1
        yield ReadCounters()

    def on_counters(self, event: Counters) -> Iterator[Decision]:
        for socket in event.sockets:
            left, pair = self._left[socket.job], (socket.source, socket.target)
            # Never below zero, so that the bytes of headers do not add up from one transfer to the next.
            left[pair] = max(left[pair] - socket.bytes_acked + self._acked[socket.job, pair], 0)
            left[pair] += self._added.pop((socket.job, pair), 0)
            self._acked[socket.job, pair] = socket.bytes_acked
        for _ in range(self._questions):
            yield Send(BytesLeft({job: dict(left) for job, left in self._left.items()}))
        self._questions = 0


class Backlog:
    """One job's open transfers. Events bound what is left; reports and estimates fill in between."""

    def __init__(self, job: JobInfo) -> None:
        self.job = job
        self.left: dict[Pair, float] = {}
        self.usual: dict[Pair, float] = {}  # the latest transfer of each connection
        self._open: dict[Pair, deque[int]] = defaultdict(deque)
        self._entered = [0] * len(job.hosts)  # collectives, by rank
        self._passed = [0] * len(job.hosts)

    @property
    def active(self) -> bool:
        """A collective gets nowhere until its last rank is in."""
        is_large = any(self.usual[pair] > _TINY for pair in self.left)
        return is_large and (not any(self._entered) or min(self._entered) > min(self._passed))

    @property
    def senders(self) -> list[str]:
        return list(dict.fromkeys(self.job.hosts[source] for source, _ in self.left))

    def began(self, event: TransferBegan) -> None:
        pair, size = outgoing(event, self.job)
        if pair in self.job.paths:
            self._open[pair].append(size)
            self.left[pair] = self.left.get(pair, 0) + size
            self.usual[pair] = size
        self._entered[event.rank] += is_whole_job_collective(event)

    def ended(self, event: TransferEnded) -> None:
        self._passed[event.rank] += is_whole_job_collective(event)
        if (pair := incoming(event, self.job)) and self._open[pair]:
            self._open[pair].popleft()
            if self._open[pair]:
                self.left[pair] = sum(self._open[pair])
            else:
                del self.left[pair]

    def correct(self, left: Mapping[Pair, float]) -> None:
        for pair in left.keys() & self.left.keys():
            total = sum(self._open[pair])
            self.left[pair] = min(max(left[pair], total - self._open[pair][0] + 1), total)
