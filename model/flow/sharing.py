"""Gives flows their rates: strict priority between levels, and max-min fairness within each."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from trainbed.core.max_min import Demand, Link, max_min_rates
from trainbed.model.flow.state import Flow, OutputPort

_NOTHING = 1e-10  # under a bit a second: what rounding leaves of a full port


_Rivals = dict[OutputPort, dict[Flow, float]]  # at each port, its flows and the cost of all their connections


@dataclass(slots=True)
class Share:
    rate: float
    bottleneck: OutputPort | None  # None if the flow's own ceiling limits it


@dataclass(slots=True)
class _Demand(Demand):
    """The most that each connection of a flow can have wherever it has no rival of its level."""

    port: OutputPort | None = None  # that sets the limit


def share_out(flows: Collection[Flow]) -> dict[Flow, Share]:
    """Of what all other flows leave at their present rates. A flow gets a share for each of its connections."""
    shares: dict[Flow, Share] = {}
    left = _left_by_others(flows)
    full: set[OutputPort] = set()  # by higher levels
    levels = sorted({flow.level for flow in flows})
    for level in levels:
        rivals: _Rivals = defaultdict(dict)
        demands: dict[Flow, _Demand] = {}
        for flow in [flow for flow in flows if flow.level == level]:
            if not full or full.isdisjoint(flow.costs):
                demands[flow] = _enter(flow, left, rivals)
            else:
                shares[flow] = Share(0, next(port for port in flow.costs if port in full))
        crowded = _crowded_ports(rivals, left, demands)
        links = [Link(name, left[port], rivals[port], port.weights) for name, port in crowded.items()]
        for flow, rate, link in max_min_rates(demands, links):
            bottleneck = crowded[link.name] if link else demands[flow].port
            shares[flow] = Share(rate * flow.connections if rate > _NOTHING else 0, bottleneck)
            if level != levels[-1]:
                _take(flow, rate, left, full)
    return shares


def _left_by_others(flows: Collection[Flow]) -> dict[OutputPort, float]:
    """Of each port where several of these flows meet."""
    seen: set[OutputPort] = set()
    shared: set[OutputPort] = set()
    for flow in flows:
        shared |= seen & flow.ports
        seen |= flow.ports
    left = {}
    for port in shared:
        taken = 0.0
        for other, cost in port.flows.items():
            if other not in flows:
                taken += other.rate * cost
        left[port] = port.room - taken
    return left


def _take(flow: Flow, rate: float, left: dict[OutputPort, float], full: set[OutputPort]) -> None:
    """From what lower levels can have. The rate is of one connection."""
    for port, cost in flow.costs.items():
        if port in left:
            left[port] -= cost * flow.connections * rate
            if left[port] <= _NOTHING:
                full.add(port)
            else:
                full.discard(port)  # an overloaded port gives shares below zero


def _enter(flow: Flow, left: Mapping[OutputPort, float], rivals: _Rivals) -> _Demand:
    """Adds it to `rivals` wherever it meets the other flows, and returns what it could have otherwise."""
    spare, narrowest, connections = math.inf, None, flow.connections
    for port, cost in flow.costs.items():
        if port in left:
            rivals[port][flow] = cost * connections
        elif (port.room - port.load) / cost < spare:
            spare, narrowest = (port.room - port.load) / cost, port
    if flow.ceiling <= flow.rate + spare:
        return _Demand(flow.ceiling / connections, flow.queue)
    return _Demand((flow.rate + spare) / connections, flow.queue, port=narrowest)


def _crowded_ports(
    rivals: _Rivals, left: Mapping[OutputPort, float], demands: Mapping[Flow, _Demand]
) -> dict[str, OutputPort]:
    """By name. Most ports are not: they only lower one flow's demand, or have room for all their flows' demands."""
    shared = []
    for port, costs in rivals.items():
        if len(costs) > 1:
            shared.append(port)
            continue
        ((flow, cost),) = costs.items()
        demand, rate = demands[flow], left[port] / cost
        if rate < demand.limit or (rate == demand.limit and port.name < demand.name):
            demand.limit, demand.port, demand.name = rate, port, port.name
    crowded = {}
    for port in shared:
        wanted = 0.0
        for flow, cost in rivals[port].items():
            wanted += demands[flow].limit * cost
        if wanted + _NOTHING >= left[port]:
            crowded[port.name] = port
    return crowded
