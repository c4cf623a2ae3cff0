"""Max-min fair rates by progressive filling: all rates rise together, and each stops at its limit or a full link."""

import heapq
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

_Flow = TypeVar("_Flow", bound=Hashable)
_NO_COST = 1e-9  # what rounding leaves of a sum of costs, once each has been taken off again


@dataclass(slots=True)
class Demand:
    limit: float = math.inf  # the flow takes no more than this
    queue: int = 0  # the same on all its links
    name: str = ""  # of what sets the limit. Of limits and links that give the same rate, the first by name acts


@dataclass(slots=True)
class Link(Generic[_Flow]):
    """Its queues share it by their weights, and a queue's flows get equal rates.

    A flow's rate is final once it stops. So what a queue leaves unused goes only to flows that are still rising then,
    and a link with several queues can be left with room to spare.
    """

    name: str
    capacity: float
    costs: Mapping[_Flow, float]  # its flows, each with the capacity that one unit of its rate takes
    weights: Sequence[float] = (1,)  # by queue


def max_min_rates(
    demands: Mapping[_Flow, Demand], links: Sequence[Link[_Flow]]
) -> Iterator[tuple[_Flow, float, Link[_Flow] | None]]:
    """Each flow, slowest first, with its rate and its bottleneck. That is None if the flow got all that it asked."""
    flows = list(demands)
    queues = {flow: demand.queue for flow, demand in demands.items()}
    rising: dict[_Flow, list[tuple[_Spare, float]]] = {flow: [] for flow in flows}  # with its links, and its costs
    # An entry is a rate, a name to break ties, and the index of a link or the complement of a flow's.
    heap = [(demand.limit, demand.name, ~index) for index, demand in enumerate(demands.values())]
    spares = []
    for index, link in enumerate(links):
        costs: dict[int, float] = {}
        spare = _Spare(link.capacity, link.weights, costs, {})
        spares.append(spare)
        for flow, cost in link.costs.items():
            queue = queues[flow]
            costs[queue] = costs[queue] + cost if queue in costs else cost
            rising[flow].append((spare, cost))
        if costs:
            rate, _ = spare.least_rate()
            heap.append((rate, link.name, index))
    heapq.heapify(heap)
    while rising:
        rate, name, index = heapq.heappop(heap)
        if index < 0:
            flow = flows[~index]
            if flow in rising:
                _take(rising.pop(flow), queues[flow], rate)
                yield flow, rate, None
            continue
        link, spare = links[index], spares[index]
        if not spare.costs:
            continue
        # What a link can give only rises as flows stop elsewhere, so an entry is corrected when it comes up.
        present_rate, queue = spare.least_rate()
        if present_rate > rate or len(spare.costs) > 1:
            heapq.heappush(heap, (present_rate, name, index))
        if present_rate <= rate:
            for flow in link.costs:
                if flow in rising and queues[flow] == queue:
                    _take(rising.pop(flow), queue, rate)
                    yield flow, rate, link


@dataclass(slots=True)
class _Spare:
    """What a link has left for the flows whose rates still rise."""

    left: float
    weights: Sequence[float]
    costs: dict[int, float]  # by queue, of those flows together
    taken: dict[int, float]  # by queue, by the flows that have stopped

    def least_rate(self) -> tuple[float, int]:
        """What it can give each flow of the queue that is worst off, and that queue."""
        costs = self.costs
        if len(costs) == 1:
            ((queue, cost),) = costs.items()
            return self.left / cost, queue
        weights, taken = self.weights, self.taken
        pool = self.left + sum(taken.get(queue, 0) for queue in costs)
        unit = pool / sum(weights[queue] for queue in costs)
        return min(((unit * weights[queue] - taken.get(queue, 0)) / cost, queue) for queue, cost in costs.items())


def _take(path: Sequence[tuple[_Spare, float]], queue: int, rate: float) -> None:
    """Stops one flow at that rate."""
    for spare, cost in path:
        costs = spare.costs
        spare.left -= cost * rate
        if len(costs) > 1:
            spare.taken[queue] = spare.taken.get(queue, 0) + cost * rate
        cost_left = costs[queue] - cost
        if cost_left < _NO_COST:
            del costs[queue]
        else:
            costs[queue] = cost_left
