"""What a controller learns about a job by watching its iterations."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from trainbed.controller.schemes.baselines import Marking
from trainbed.controller.schemes.traffic import Pair, is_collective, members, outgoing
from trainbed.core.decisions import Decision
from trainbed.core.events import IterationEnded, TransferBegan, TransferEnded
from trainbed.core.scheme import Cluster

_MOST_OPEN = 10_000  # background flows never end an iteration
_MINOR = 0.02  # of an iteration's largest collective. A smaller one, such as a loss's sum, does not shape it


@dataclass(frozen=True)
class Burst:
    """What a rank puts into the network for one transfer."""

    event: TransferBegan
    sizes: dict[Pair, int]
    of_whole_job: bool  # whether it is part of a collective of all ranks


@dataclass
class Iteration:
    bursts: list[Burst] = field(default_factory=list)
    ranks: list[IterationEnded] = field(default_factory=list)
    arrivals: dict[float, float] = field(default_factory=dict)  # the last end, by a collective's bytes
    edges: dict[int, list[tuple[float, int]]] = field(default_factory=dict)  # by rank: collectives begin, 1, or end, -1

    @property
    def volumes(self) -> Counter[Pair]:
        volumes: Counter[Pair] = Counter()
        for burst in self.bursts:
            volumes.update(burst.sizes)
        return volumes

    @property
    def least_major(self) -> float:
        """The bytes from which a collective counts."""
        return _MINOR * max(burst.event.bytes for burst in self.bursts)

    @property
    def major(self) -> list[Burst]:
        least = self.least_major
        return [burst for burst in self.bursts if burst.event.bytes >= least or not is_collective(burst.event)]

    @property
    def collective(self) -> bool:
        """Whether its traffic is that of collectives of all ranks, which keep them in step."""
        return all(burst.of_whole_job for burst in self.major)

    @property
    def in_parts(self) -> bool:
        """Whether it has several such collectives, as with DDP's buckets."""
        return self.collective and max(Counter(burst.event.rank for burst in self.major).values()) > 1

    @property
    def compute(self) -> float:
        """Of the busiest rank."""
        return max(rank.compute for rank in self.ranks)

    @property
    def transfer_start(self) -> float:
        """A collective cannot end without its last rank; sends start with the first."""
        firsts = {burst.event.rank: burst.event.time for burst in reversed(self.major)}
        return max(firsts.values()) if self.collective else min(firsts.values())

    @property
    def last_arrival(self) -> float:
        least = self.least_major
        return max((time for size, time in self.arrivals.items() if size >= least), default=0)

    @property
    def quiet(self) -> float:
        """The time before its first transfer and after its last."""
        duration = max(rank.time for rank in self.ranks) - max(rank.start for rank in self.ranks)
        return duration - (self.last_arrival - self.transfer_start)

    @property
    def overlap(self) -> float:
        """How much of its compute went on during collectives."""
        if not self.in_parts:
            return 0
        rank = max(self.ranks, key=lambda rank: rank.compute)
        busy, count, since = 0.0, 0, 0.0
        for time, change in self.edges.get(rank.rank, ()):
            if count > 0:
                busy += time - since
            count += change
            since = time
        return min(max(rank.compute + busy - (rank.time - rank.start), 0), rank.compute)

    @property
    def last_part(self) -> float:
        """The share of its bytes that is in each rank's last collective."""
        lasts = {burst.event.rank: sum(burst.sizes.values()) for burst in self.major}
        return sum(lasts.values()) / self.volumes.total()


class Profiling(Marking):
    """A scheme that is told of each iteration once the job's last rank has ended it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._iterations: dict[str, dict[int, Iteration]] = defaultdict(lambda: defaultdict(Iteration))

    def learn(self, job: str, iteration: Iteration) -> Iterable[Decision]:
        raise NotImplementedError

    def on_transfer_began(self, event: TransferBegan) -> Iterable[Decision]:
        self._iterations[event.job].pop(event.iteration - _MOST_OPEN, None)
        iteration, job = self._iterations[event.job][event.iteration], self.cluster.jobs[event.job]
        of_whole_job = is_collective(event) and len(members(event, job)) == len(job.hosts)
        burst = Burst(event, outgoing(event, job), of_whole_job)
        if burst.sizes or burst.of_whole_job:  # a rank that sends nothing still keeps the others waiting
            iteration.bursts.append(burst)
        if is_collective(event):
            iteration.edges.setdefault(event.rank, []).append((event.time, 1))
        return ()

    def on_transfer_ended(self, event: TransferEnded) -> Iterable[Decision]:
        if event.kind != "send":
            iteration = self._iterations[event.job][event.iteration]
            iteration.arrivals[event.bytes if is_collective(event) else math.inf] = event.time
            if is_collective(event):
                iteration.edges.setdefault(event.rank, []).append((event.time, -1))
        return ()

    def on_iteration_ended(self, event: IterationEnded) -> Iterable[Decision]:
        iteration = self._iterations[event.job][event.iteration]
        iteration.ranks.append(event)
        if len(iteration.ranks) < len(self.cluster.jobs[event.job].hosts):
            return ()
        del self._iterations[event.job][event.iteration]
        return self.learn(event.job, iteration) if iteration.volumes else ()
