"""Rules that give each active flow a rate. The controller imports this in the guest, so it is plain Python."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

_Port = tuple[Hashable, str]  # one direction of a machine's NIC
_FULL = 1e-9  # a port with less than this share of its rate left is full


class Flow(NamedTuple):
    source: Hashable  # machines, and never the same one
    target: Hashable
    left: float  # bits
    coflow: Hashable  # the receiving task


Rule = Callable[[Sequence[Flow], Mapping[Hashable, float]], list[float]]  # NIC rates in, flows' rates out


def equal_shares(flows: Sequence[Flow], nics: Mapping[Hashable, float]) -> list[float]:
    """DGTP's rule: the lesser of an equal share of the sender's NIC, and one of the receiver's."""
    leaving = Counter(flow.source for flow in flows)
    entering = Counter(flow.target for flow in flows)
    return [min(nics[flow.source] / leaving[flow.source], nics[flow.target] / entering[flow.target]) for flow in flows]


def coflow_proportional(flows: Sequence[Flow], nics: Mapping[Hashable, float]) -> list[float]:
    """Coflows share equally, and each splits its rate by bits left, so that its flows end together.

    What that leaves idle then goes to the flows that can still use it.
    """
    coflows: dict[Hashable, dict[int, float]] = defaultdict(dict)
    for index, flow in enumerate(flows):
        coflows[flow.coflow][index] = max(flow.left, 1.0)
    groups = []
    for lefts in coflows.values():
        total = sum(lefts.values())
        groups.append({index: left / total for index, left in lefts.items()})
    rates = [0.0] * len(flows)
    spare = _capacities(flows, nics)
    _raise_together(groups, flows, nics, rates, spare)
    _raise_together([{index: group[index]} for group in groups for index in group], flows, nics, rates, spare)
    return rates


def least_remaining_time_first(flows: Sequence[Flow], nics: Mapping[Hashable, float]) -> list[float]:
    """In order of the time that each would need alone, flows take all that is left at both ends, which may be 0."""

    def time_alone(index: int) -> float:
        flow = flows[index]
        return flow.left / min(nics[flow.source], nics[flow.target])

    rates = [0.0] * len(flows)
    spare = _capacities(flows, nics)
    for index in sorted(range(len(flows)), key=time_alone):
        ports = _ports(flows[index])
        rates[index] = min(spare[port] for port in ports)
        for port in ports:
            spare[port] -= rates[index]
    return rates


RULES: dict[str, Rule] = {"dgtp": equal_shares, "coflow": coflow_proportional, "lrtf": least_remaining_time_first}


def _ports(flow: Flow) -> tuple[_Port, _Port]:
    return (flow.source, "out"), (flow.target, "in")


def _capacities(flows: Sequence[Flow], nics: Mapping[Hashable, float]) -> dict[_Port, float]:
    return {port: nics[port[0]] for flow in flows for port in _ports(flow)}


def _raise_together(
    groups: Sequence[Mapping[int, float]],
    flows: Sequence[Flow],
    nics: Mapping[Hashable, float],
    rates: list[float],
    spare: dict[_Port, float],
) -> None:
    """Raise flows' rates in proportion to their weights. A whole group stops once one of its ports is full."""
    while True:
        full = {port for port, rate in spare.items() if rate <= _FULL * nics[port[0]]}
        groups = [group for group in groups if all(full.isdisjoint(_ports(flows[index])) for index in group)]
        if not groups:
            return
        weights = [item for group in groups for item in group.items()]
        demands: dict[_Port, float] = defaultdict(float)
        for index, weight in weights:
            for port in _ports(flows[index]):
                demands[port] += weight
        step = min(spare[port] / demand for port, demand in demands.items())
        for index, weight in weights:
            rates[index] += step * weight
        for port, demand in demands.items():
            spare[port] -= step * demand
