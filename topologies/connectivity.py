"""Whether switches can carry traffic between every two hosts of a network."""

from collections.abc import Collection
from itertools import combinations

from trainbed.topologies.network import Network


def routing_problem(network: Network) -> str | None:
    """The first reason why not, with its remedy."""
    for link in network.links:
        if link.a == link.b:
            return f"a link joins {link.a} to itself. Remove it."
        if link.a in network.host_sites and link.b in network.host_sites:
            return f"a link joins the hosts {link.a} and {link.b}. Put a switch between them."
    if alone := next((host for host in network.hosts if not network.ports[host]), None):
        return f"{alone} has no link. Join it to a switch, or remove it."
    islands: dict[str, str] = {}
    for switch in network.switches:
        if switch not in islands:
            islands |= dict.fromkeys(_reached(network, switch, network.host_sites), switch)
    kinds = {frozenset(islands[edge] for edge in network.edge_switches[host]): host for host in network.hosts[::-1]}
    for (its, host), (others, other) in combinations(reversed(kinds.items()), 2):
        if its.isdisjoint(others):
            return _why_apart(network, host, other)
    served = frozenset[str]().union(*kinds)
    if stray := next((switch for switch in network.switches if islands[switch] not in served), None):
        return f"nothing joins {stray} to any host. Add a link, or remove it."
    return None


def _why_apart(network: Network, source: str, target: str) -> str:
    before = _reached(network, source, ())
    if target not in before:
        return f"nothing joins {source} to {target}. Add a link between their parts of the network."
    node = before[target]
    while node not in network.host_sites:
        node = before[node]
    return (
        f"{source} reaches {target} only through a host, such as {node}, and hosts forward nothing. "
        f"Make {node} a switch, or add a link between switches."
    )


def _reached(network: Network, start: str, barred: Collection[str]) -> dict[str, str]:
    """Each node, with the one before it on a shortest way from `start`."""
    before, waiting = {start: start}, [start]
    for node in waiting:
        for port in network.ports[node].values():
            if port.peer not in before and port.peer not in barred:
                before[port.peer] = node
                waiting.append(port.peer)
    return before
