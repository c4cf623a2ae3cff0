"""What a controller learns about a job by watching its iterations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from trainbed.controller.schemes.baselines import Marking
from trainbed.controller.schemes.traffic import Pair, is_whole_job_collective, outgoing
from trainbed.core.decisions import Decision
from trainbed.core.events import IterationEnded, TransferBegan, TransferEnded
from trainbed.core.scheme import Cluster

_MOST_OPEN = 10_000  # background flows never end an iteration


@dataclass(frozen=True)
class Burst:
    pair: Pair
    bytes: int
    start: float


@dataclass
class Iteration:
    bursts: list[Burst] = field(default_factory=list)
    ranks: list[IterationEnded] = field(default_factory=list)
    collective: bool = False
    last_entry: float = 0
    last_arrival: float = 0

    @property
    def volumes(self) -> Counter[Pair]:
        volumes: Counter[Pair] = Counter()
        for burst in self.bursts:
            volumes[burst.pair] += burst.bytes
        return volumes

    @property
    def compute(self) -> float:
        """Of the busiest rank."""
        return max(rank.compute for rank in self.ranks)

    @property
    def duration(self) -> float:
        return max(rank.time for rank in self.ranks) - max(rank.start for rank in self.ranks)

    @property
    def transfer_start(self) -> float:
        """A collective cannot end without its last rank; sends start with the first."""
        return self.last_entry if self.collective else min(burst.start for burst in self.bursts)


class Profiling(Marking):
    """A scheme that is told of each iteration once the job's last rank has ended it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._iterations: dict[str, dict[int, Iteration]] = defaultdict(lambda: defaultdict(Iteration))

    def learn(self, job: str, iteration: Iteration) -> Iterable[Decision]:
        raise NotImplementedError

    def on_transfer_began(self, event: TransferBegan) -> Iterable[Decision]:
        self._iterations[event.job].pop(event.iteration - _MOST_OPEN, None)
        iteration = self._iterations[event.job][event.iteration]
        job, iteration.last_entry = self.cluster.jobs[event.job], event.time
        if (burst := Burst(*outgoing(event, job), event.time)).pair in job.paths:
            iteration.bursts.append(burst)
        iteration.collective = is_whole_job_collective(event)
        return ()

    def on_transfer_ended(self, event: TransferEnded) -> Iterable[Decision]:
        if event.kind != "send":
            self._iterations[event.job][event.iteration].last_arrival = event.time
        return ()

    def on_iteration_ended(self, event: IterationEnded) -> Iterable[Decision]:
        iteration = self._iterations[event.job][event.iteration]
        iteration.ranks.append(event)
        if len(iteration.ranks) < len(self.cluster.jobs[event.job].hosts):
            return ()
        del self._iterations[event.job][event.iteration]
        return self.learn(event.job, iteration) if iteration.bursts else ()
