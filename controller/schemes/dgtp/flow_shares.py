"""From what a rule would give each flow to a rate that Linux can pace at, and that the NICs can carry."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from operator import add, sub

from trainbed.controller.schemes.dgtp.paced_flows import FILL, Connection
from trainbed.core.scheme import Cluster
from trainbed.schedulers.gnn.rates import RULES, Flow, equal_shares
from trainbed.topologies.network import ETHERNET_HEADER, TCP_IP_HEADERS

# A raised rate acts only after about three more frames at the old one. A flow's floor is such that those take a
# tenth of the time that it needs alone.
_FLOOR_FRAMES = 30
_ACK = (ETHERNET_HEADER + TCP_IP_HEADERS) / 2  # bytes a frame

_Port = tuple[str, str]  # a host, and a direction


class FlowShares:
    def __init__(self, cluster: Cluster, rules: Mapping[str, str]) -> None:
        self._rules = rules
        paths = (path for job in rules for path in cluster.jobs[job].paths.values())
        self._nics: dict[Hashable, float] = {path[0]: FILL * cluster.capacities[path[0], path[1]] for path in paths}

    def rates(self, active: Sequence[Connection]) -> list[float]:
        """Floors come first. Where the rest does not fit beside them and the ACKs, it is cut in proportion."""
        flows = [Flow(item.source, item.target, item.left, item.coflow) for item in active]
        floors = [
            min(share, item.fastest * _FLOOR_FRAMES * item.mtu / item.bytes, item.fastest)
            for item, share in zip(active, equal_shares(flows, self._nics), strict=True)
        ]
        wanted = [
            max(min(rate, item.fastest), floor)
            for item, rate, floor in zip(active, self._by_rules(active, flows), floors, strict=True)
        ]
        above = self._cut(active, list(map(sub, wanted, floors)), _loads(active, floors))
        rates = list(map(add, floors, above))
        acks = [rate * _ACK / item.mtu for item, rate in zip(active, rates, strict=True)]
        return self._cut(active, rates, _loads(active, acks, at_source="in", at_target="out"))

    def _by_rules(self, active: Sequence[Connection], flows: Sequence[Flow]) -> list[float]:
        """Jobs that have the same rule are scheduled as one."""
        indices: dict[str, list[int]] = defaultdict(list)
        for index, item in enumerate(active):
            indices[self._rules[item.key.job]].append(index)
        rates: dict[int, float] = {}
        for rule, own in indices.items():
            rates.update(zip(own, RULES[rule]([flows[index] for index in own], self._nics), strict=True))
        return [rates[index] for index in range(len(active))]

    def _cut(self, active: Sequence[Connection], rates: Sequence[float], taken: Mapping[_Port, float]) -> list[float]:
        kept = {}  # the share of its load that each port can carry
        for (host, direction), load in _loads(active, rates).items():
            left = max(self._nics[host] - taken.get((host, direction), 0), 0)
            kept[host, direction] = min(left / load, 1) if load else 1
        return [
            rate * min(kept[item.source, "out"], kept[item.target, "in"])
            for item, rate in zip(active, rates, strict=True)
        ]


def _loads(
    active: Sequence[Connection], rates: Sequence[float], at_source: str = "out", at_target: str = "in"
) -> dict[_Port, float]:
    loads: dict[_Port, float] = defaultdict(float)
    for item, rate in zip(active, rates, strict=True):
        loads[item.source, at_source] += rate
        loads[item.target, at_target] += rate
    return loads
