"""Schemes that are set once and then left alone."""

from collections.abc import Iterator
from typing import Annotated

from annotated_types import Gt, Le

from trainbed.core.decisions import Decision, SetPacing, SetQueue, SetThreshold
from trainbed.core.scheme import Cluster, Queue, Scheme


class Cubic(Scheme):
    """CUBIC over one drop-tail queue."""

    congestion_control = "cubic"


class Reno(Scheme):
    """Reno over one drop-tail queue."""

    congestion_control = "reno"


class Bbr(Scheme):
    """Linux's BBR (version 1) over one drop-tail queue."""

    congestion_control = "bbr"


class Marking(Scheme):
    """Queues that mark, by default for DCTCP. Every such scheme has these settings, so that all are tuned alike."""

    class Parameters:
        ecn_scale: Annotated[float, Gt(0), Le(100)] = 1  # times each link's `ecn`, up to half its buffer
        paced: bool = False  # at the card's rate. Unpaced, TCP hands its card up to 1 MB at once

    parameters: Parameters
    congestion_control = "dctcp"
    ecn = True

    def prepare(self) -> Iterator[Decision]:
        for job in self.cluster.jobs.values() if self.parameters.paced else ():
            rates = {pair: round(self.cluster.capacities[path[0], path[1]]) for pair, path in job.paths.items()}
            cards = {source: rate for (source, _), rate in rates.items()}
            yield from (SetPacing(job.name, rate, source) for source, rate in cards.items())
            yield from (SetPacing(job.name, rate, *pair) for pair, rate in rates.items() if rate != cards[pair[0]])
        if self.parameters.ecn_scale != 1:
            for name, port in self.cluster.ports.items():
                most = max(port.buffer // 2, port.ecn)
                yield SetThreshold(min(round(port.ecn * self.parameters.ecn_scale), most), port=name)


class Dctcp(Marking):
    """DCTCP over one queue that marks at the link's `ecn`."""


class Priority(Marking):
    """DCTCP, with each job in the strict-priority queue that its `priority` names."""

    uses_priority = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        lowest = max(job.priority for job in cluster.jobs.values())
        self.queues = [Queue(level) for level in range(lowest + 1)]

    def prepare(self) -> Iterator[Decision]:
        yield from super().prepare()
        for job in self.cluster.jobs.values():
            yield SetQueue(job.name, job.priority)
