"""What can be captured, and how users name it."""

from dataclasses import dataclass

from trainbed.core.errors import InputError, suggest
from trainbed.core.wording import first_few
from trainbed.topologies.network import Network

OPENFLOW = "openflow"
LARGEST_RING = 1 << 24
_SMALLEST_RING, _ALL_RINGS = 1 << 20, 1 << 26
_MOST_LISTED = 8


@dataclass(frozen=True)
class Target:
    """`node` is a host or the first end of a link, and `peer` is what it sends to."""

    name: str
    node: str
    peer: str
    mark: str = ""  # of the cable

    @property
    def is_host(self) -> bool:
        return self.name == self.node

    @property
    def is_openflow(self) -> bool:
        return self.name == OPENFLOW

    @property
    def file_name(self) -> str:
        return f"{self.name.replace(':', '-')}.pcapng"  # Windows allows no colon

    @property
    def directions(self) -> tuple[str, str]:
        """Outbound and inbound, spelled as ports are."""
        return f"{self.node}:{self.peer}{self.mark}", f"{self.peer}:{self.node}{self.mark}"


def ring_size(name: str, captures: int) -> int:
    """Of the kernel's buffer for one of that many captures. They share a budget, but flow tables come in one burst."""
    share = max(_ALL_RINGS // captures, _SMALLEST_RING)
    return LARGEST_RING if name == OPENFLOW else min(share, LARGEST_RING)


def find_target(name: str, network: Network) -> Target:
    """`h0`, `s0:s1` or `openflow`. Anything else raises an `InputError` that says what would do."""
    node, colon, peer = name.partition(":")
    if name == OPENFLOW:
        return Target(name, "controller", "switches")
    if name in network.host_sites and len(network.nics(name)) == 1:
        return Target(name, name, network.nic(name).peer)
    if port := network.ports.get(node, {}).get(peer):
        return Target(name, node, port.peer, port.mark)
    if node in network.ports:
        links = [port.name for port in network.ports[node].values()]
        listed = first_few(links, _MOST_LISTED, rest=", ...")
        what = "has several links" if node in network.host_sites else "is a switch"
        problem = f"there is no link '{name}'" if colon else f"'{name}' {what}"
        raise InputError(f"{problem}. Name a link of {node}: {listed}.")
    links = [port.name for ports in network.ports.values() for port in ports.values()]
    nearest = suggest(name, [OPENFLOW, *network.hosts, *links])
    hint = f" {nearest}" if nearest.startswith("Did") else ""
    raise InputError(
        f"unknown host or link '{name}'. This topology has {network.hosts[0]} to {network.hosts[-1]}, links such "
        f"as '{network.switch_ports[-1].name}', and '{OPENFLOW}'.{hint}"
    )
