"""Max-min fair rates by progressive filling: all rates rise together, and each stops at its limit or a full link."""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

_Flow = TypeVar("_Flow", bound=Hashable)
_NO_COST = 1e-9  # what rounding leaves of a sum of costs, once each has been taken off again
_CLOSE = 1e-9  # of a link's capacity
_UNDAMPED_ROUNDS = 10  # after these a capacity goes only half way, since two links can push each other to and fro
_MOST_ROUNDS = 200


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
    divided = [(link, _parts(link, demands)) for link in _tightest(links)]
    all_parts = [part for _, parts in divided for part in parts.values()]
    for number in range(_MOST_ROUNDS):
        found = _fill(demands, all_parts)
        rates = {flow: rate for flow, rate, _ in found}
        step = 1 if number < _UNDAMPED_ROUNDS else 0.5
        changes = [_divide_again(link, parts, rates, step) for link, parts in divided if len(parts) > 1]
        if not any(changes):
            return found
    # Between links that are all but equal, capacities can creep on for long. Rates are near by now, but may not fit.
    loads = [(link, sum(rates[flow] * cost for flow, cost in link.costs.items())) for link in links]
    kept = min((link.capacity / load for link, load in loads if load > link.capacity > 0), default=1)
    return [(flow, rate * kept, bottleneck) for flow, rate, bottleneck in found]


def _tightest(links: Sequence[Link[_Flow]]) -> Iterable[Link[_Flow]]:
    """Of links that have the same flows and weights, only the smallest can be a bottleneck."""
    smallest_last = sorted(links, key=lambda link: (link.capacity, link.name), reverse=True)
    return {(*link.costs.items(), *link.weights): link for link in smallest_last}.values()


def _parts(link: Link[_Flow], demands: Mapping[_Flow, Demand]) -> dict[int, Link[_Flow]]:
    """A link for each of its queues that has flows, with that queue's share by weight."""
    costs: dict[int, dict[_Flow, float]] = defaultdict(dict)
    for flow, cost in link.costs.items():
        costs[demands[flow].queue][flow] = cost
    weight = sum(link.weights[queue] for queue in costs)
    return {queue: Link(link.name, link.capacity * (link.weights[queue] / weight), costs[queue]) for queue in costs}


def _divide_again(link: Link[_Flow], parts: dict[int, Link[_Flow]], rates: Mapping[_Flow, float], step: float) -> bool:
    """Moves each queue towards its share of what is left by those that need less than theirs. Says if any moved."""
    weights, margin = link.weights, _CLOSE * abs(link.capacity)
    needs = []  # of the queues that are held back elsewhere
    all_weight = 0.0
    for queue, part in parts.items():
        all_weight += weights[queue]
        load = 0.0
        for flow, cost in part.costs.items():
            load += rates[flow] * cost
        if load < part.capacity - margin:
            needs.append((load / weights[queue], queue))
    needs.sort()
    has_moved = False
    for queue, part in parts.items():
        left, weight = link.capacity, all_weight
        for need, other in needs:  # for each unit of its weight
            if other != queue and need < left / weight:
                left -= need * weights[other]
                weight -= weights[other]
        change = left * (weights[queue] / weight) - part.capacity
        has_moved |= abs(change) > margin
        part.capacity += step * change
    return has_moved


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
