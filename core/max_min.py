"""Max-min fair rates by progressive filling: all rates rise together, and each stops at its limit or a full link."""

import heapq
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

_Flow = TypeVar("_Flow", bound=Hashable)
_NO_COST = 1e-9  # what rounding leaves of a sum of costs, once each has been taken off again
_CLOSE = 1e-9  # relative
_MOST_ROUNDS = 100


@dataclass(slots=True)
class Demand:
    limit: float = math.inf  # the flow takes no more than this
    queue: int = 0  # the same on all its links
    name: str = ""  # of what sets the limit. Of limits and links that give the same rate, the first by name acts


@dataclass(slots=True)
class Link(Generic[_Flow]):
    """Its queues share it by their weights, and what one leaves goes to the others. A queue's flows get equal rates."""

    name: str
    capacity: float
    costs: Mapping[_Flow, float]  # its flows, each with the capacity that one unit of its rate takes
    weights: Sequence[float] = (1,)  # by queue


def max_min_rates(
    demands: Mapping[_Flow, Demand], links: Sequence[Link[_Flow]]
) -> list[tuple[_Flow, float, Link[_Flow] | None]]:
    """Each flow with its rate and its bottleneck, which has the name of a link. It is None if the flow got its limit.

    Where queues share a link, each is filled as a link of its own. Its capacity depends on what the others use, and so
    on other links, so the filling is repeated until the capacities settle.
    """
    if len({demand.queue for demand in demands.values()}) < 2:
        return _fill(demands, links)
    shared = [_Queues(link, demands) for link in links]
    feasible: list[tuple[_Flow, float, Link[_Flow] | None]] = []  # the first round is, and nearly always the last
    for _ in range(_MOST_ROUNDS):
        found = _fill(demands, [part for queues in shared for part in queues.parts.values()])
        rates = {flow: rate for flow, rate, _ in found}
        if not feasible or all(queues.can_carry(rates) for queues in shared):
            feasible = found
        changes = [queues.divide_again(rates) for queues in shared]
        if not any(changes):
            break
    return feasible


class _Queues(Generic[_Flow]):
    """One link, as a part for each of its queues that has flows."""

    def __init__(self, link: Link[_Flow], demands: Mapping[_Flow, Demand]) -> None:
        self._link = link
        by_queue: dict[int, dict[_Flow, float]] = {}
        for flow, cost in link.costs.items():
            by_queue.setdefault(demands[flow].queue, {})[flow] = cost
        self._needs = dict.fromkeys(by_queue, math.inf)
        self.parts = {queue: replace(link, capacity=self._most_for(queue), costs=by_queue[queue]) for queue in by_queue}

    def can_carry(self, rates: Mapping[_Flow, float]) -> bool:
        return _load(self._link, rates) <= self._link.capacity + _CLOSE * abs(self._link.capacity)

    def divide_again(self, rates: Mapping[_Flow, float]) -> bool:
        """Returns whether any part changed."""
        if len(self.parts) < 2:
            return False
        margin = _CLOSE * abs(self._link.capacity)
        for queue, part in self.parts.items():
            load = _load(part, rates)
            self._needs[queue] = load if load < part.capacity - margin else math.inf
        has_changed = False
        for queue, part in self.parts.items():
            capacity = self._most_for(queue)
            has_changed |= abs(capacity - part.capacity) > margin
            part.capacity = capacity
        return has_changed

    def _most_for(self, queue: int) -> float:
        """Its share by weight of what is left by the other queues that need less than theirs."""
        weights, left = self._link.weights, self._link.capacity
        others = sorted(self._needs.keys() - {queue}, key=lambda other: self._needs[other] / weights[other])
        weight = sum(weights[each] for each in self._needs)
        for other in others:
            if self._needs[other] < left * weights[other] / weight:
                left -= self._needs[other]
                weight -= weights[other]
        return left * (weights[queue] / weight)


def _load(link: Link[_Flow], rates: Mapping[_Flow, float]) -> float:
    return sum(rates[flow] * cost for flow, cost in link.costs.items())


@dataclass(slots=True)
class _Spare:
    """What a link has left for the flows whose rates still rise, and their costs together."""

    left: float
    cost: float = 0


def _fill(
    demands: Mapping[_Flow, Demand], links: Sequence[Link[_Flow]]
) -> list[tuple[_Flow, float, Link[_Flow] | None]]:
    """Slowest first, and as if each link had one queue."""
    flows = list(demands)
    rising: dict[_Flow, list[tuple[_Spare, float]]] = {flow: [] for flow in flows}  # with its links, and its costs
    # An entry is a rate, a name to break ties, and the index of a link or the complement of a flow's.
    heap = [(demand.limit, demand.name, ~index) for index, demand in enumerate(demands.values())]
    spares = [_Spare(link.capacity) for link in links]
    for index, (link, spare) in enumerate(zip(links, spares, strict=True)):
        for flow, cost in link.costs.items():
            spare.cost += cost
            rising[flow].append((spare, cost))
        if link.costs:
            heap.append((spare.left / spare.cost, link.name, index))
    heapq.heapify(heap)
    found: list[tuple[_Flow, float, Link[_Flow] | None]] = []

    def stop(flow: _Flow, rate: float, bottleneck: Link[_Flow] | None) -> None:
        if flow in rising:
            found.append((flow, rate, bottleneck))
            for spare, cost in rising.pop(flow):
                spare.left -= cost * rate
                spare.cost -= cost

    while rising:
        rate, name, index = heapq.heappop(heap)
        if index < 0:
            stop(flows[~index], rate, None)
        elif spares[index].cost >= _NO_COST:
            # What a link can give only rises as flows stop elsewhere, so an entry is corrected when it comes up.
            present_rate = spares[index].left / spares[index].cost
            if present_rate > rate:
                heapq.heappush(heap, (present_rate, name, index))
            else:
                for flow in links[index].costs:
                    stop(flow, rate, links[index])
    return found
