"""Whether switches can carry traffic between every two hosts of a network.

Every command runs this, and importing networkx would take far longer than the one search that it needs.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from trainbed.topologies.network import Network

Neighbours = Mapping[str, Collection[str]]


class Unreachable(NamedTuple):
    source: str
    target: str
    via: str | None = None  # a host that would have to forward. None if no path joins them at all

    def __str__(self) -> str:
        pair = f"from '{self.source}' to '{self.target}'"
        if self.via:
            return f"every path {pair} passes through a host, such as '{self.via}', and hosts do not forward"
        return f"nothing leads {pair}"


def routing_problem(network: Network) -> str | None:
    """A file is checked as it is read, but its hosts may still be cut off from other sites."""
    links = [(link.a, link.b) for link in network.links]
    unreachable = find_unreachable(adjacency(network.ports, links), network.host_sites)
    return f"{unreachable}. Add a link between switches, or add a switch to `border`." if unreachable else None


def find_unreachable(neighbours: Neighbours, hosts: Collection[str]) -> Unreachable | None:
    """No link may join two hosts. Of several components, `target` is in the largest and `source` in the next."""
    largest, *others = sorted(components(neighbours), key=len, reverse=True)
    if others:
        return Unreachable(source=others[0][0], target=largest[0])
    # Without its hosts the network may fall into several fabrics. Every two hosts must share one.
    host_set = set(hosts)
    switches = {node: set(peers) - host_set for node, peers in neighbours.items() if node not in hosts}
    fabric_of = {switch: number for number, fabric in enumerate(components(switches)) for switch in fabric}
    first_hosts: dict[frozenset[int], str] = {}
    for node, peers in neighbours.items():
        if node in hosts:
            first_hosts.setdefault(frozenset(fabric_of[switch] for switch in peers), node)
    for (fabrics, source), (other_fabrics, target) in combinations(first_hosts.items(), 2):
        if fabrics.isdisjoint(other_fabrics):
            there, back = hop_counts(neighbours, [source]), hop_counts(neighbours, [target])
            on_the_way = (node for node in neighbours if there[node] + back[node] == there[target])
            via = next(node for node in on_the_way if node in hosts and node not in (source, target))
            return Unreachable(source, target, via)
    return None


def adjacency(nodes: Iterable[str], links: Iterable[Sequence[str]]) -> dict[str, set[str]]:
    """Self-loops and links to other nodes are ignored."""
    neighbours: dict[str, set[str]] = {node: set() for node in nodes}
    for a, b in links:
        if a != b and a in neighbours and b in neighbours:
            neighbours[a].add(b)
            neighbours[b].add(a)
    return neighbours


def components(neighbours: Neighbours) -> list[list[str]]:
    """The connected components, each in the order of `neighbours`."""
    roots: dict[str, str] = {}
    members: dict[str, list[str]] = {}
    for node in neighbours:
        if node not in roots:
            roots |= dict.fromkeys(hop_counts(neighbours, [node]), node)
        members.setdefault(roots[node], []).append(node)
    return list(members.values())


def hop_counts(neighbours: Neighbours, starts: Iterable[str]) -> dict[str, int]:
    """To each node that can be reached, from the nearest of `starts`."""
    hops = dict.fromkeys(starts, 0)
    queue = list(hops)
    for node in queue:
        for peer in neighbours[node]:
            if peer not in hops:
                hops[peer] = hops[node] + 1
                queue.append(peer)
    return hops
