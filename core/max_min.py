"""Max-min fair rates by progressive filling: all rates rise together, and each stops at its limit or a full link."""

import heapq
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

_Flow = TypeVar("_Flow", bound=Hashable)
_NO_COST = 1e-9  # what rounding leaves of a sum of costs, once each has been taken off again


@dataclass(slots=True)
class Demand:
    limit: float = math.inf  # the flow takes no more than this
    queue: int = 0  # the same on all its links
    name: str = ""  # of what sets the limit. Of limits and links that give the same rate, the first by name acts


class Link(NamedTuple, Generic[_Flow]):
    """Its queues share it by their weights, and a queue's flows get equal rates."""

    name: str
    capacity: float
    costs: Mapping[_Flow, float]  # its flows, each with the capacity that one unit of its rate takes
    weights: Sequence[float] = (1,)  # by queue


def max_min_rates(
    demands: Mapping[_Flow, Demand], links: Sequence[Link[_Flow]]
) -> Iterator[tuple[_Flow, float, Link[_Flow] | None]]:
    """Each flow, slowest first, with its rate and its bottleneck. That is None if the flow got all that it asked."""
    flows = list(demands)
    spares = [_Spare(link, demands) for link in links]
    rising: dict[_Flow, list[_Spare[_Flow]]] = {flow: [] for flow in flows}
    # An entry is a rate, a name to break ties, and the index of a link or the complement of a flow's.
    heap = [(demand.limit, demand.name, ~index) for index, demand in enumerate(demands.values())]
    for index, spare in enumerate(spares):
        for flow in spare.link.costs:
            rising[flow].append(spare)
        if spare.rising_costs:
            rate, _ = spare.least_rate()
            heap.append((rate, spare.link.name, index))
    heapq.heapify(heap)
    while rising:
        rate, name, index = heapq.heappop(heap)
        if index < 0:
            bottleneck = None
            flow = flows[~index]
            stopped = [flow] if flow in rising else []
        else:
            spare = spares[index]
            if not spare.rising_costs:
                continue
            # What a link can give only rises as flows stop elsewhere, so an entry is corrected when it comes up.
            present_rate, queue = spare.least_rate()
            heapq.heappush(heap, (present_rate, name, index))
            if present_rate > rate:
                continue
            bottleneck = spare.link
            stopped = [flow for flow in bottleneck.costs if flow in rising and demands[flow].queue == queue]
        for flow in stopped:
            for spare in rising.pop(flow):
                spare.take(demands[flow].queue, spare.link.costs[flow], rate)
            yield flow, rate, bottleneck


class _Spare(Generic[_Flow]):
    """What a link has left for the flows whose rates still rise."""

    __slots__ = ("left", "link", "rising_costs", "taken")

    def __init__(self, link: Link[_Flow], demands: Mapping[_Flow, Demand]) -> None:
        self.link, self.left = link, link.capacity
        self.taken: dict[int, float] = {}  # by queue, by the flows that have stopped
        self.rising_costs: dict[int, float] = {}  # by queue, of the others together
        for flow, cost in link.costs.items():
            queue = demands[flow].queue
            self.rising_costs[queue] = self.rising_costs.get(queue, 0) + cost

    def least_rate(self) -> tuple[float, int]:
        """What it can give each flow of the queue that is worst off, and that queue."""
        costs = self.rising_costs
        if len(costs) == 1:
            ((queue, cost),) = costs.items()
            return self.left / cost, queue
        weights, taken = self.link.weights, self.taken
        pool = self.left + sum(taken.get(queue, 0) for queue in costs)
        unit = pool / sum(weights[queue] for queue in costs)
        return min(((unit * weights[queue] - taken.get(queue, 0)) / cost, queue) for queue, cost in costs.items())

    def take(self, queue: int, cost: float, rate: float) -> None:
        self.left -= cost * rate
        self.taken[queue] = self.taken.get(queue, 0) + cost * rate
        self.rising_costs[queue] -= cost
        if self.rising_costs[queue] < _NO_COST:
            del self.rising_costs[queue]
