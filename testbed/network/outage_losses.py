"""How many packets the links that were down can account for, so that the audit still finds any others."""

from collections import Counter

from trainbed.testbed.network.links import Links
from trainbed.topologies.network import Network, Port

_IN_TRANSIT = 16  # packets that a reading may find inside a switch, between two of its counters


class OutageLosses:
    """The kernel counts no drop at a dead port. So this reads what goes missing at its switch while it is dead."""

    def __init__(self, network: Network, links: Links) -> None:
        self._network, self._links = network, links
        self._outages: Counter[str] = Counter()  # going on at each place: a switch, or a link's direction
        self._missing: Counter[str] = Counter()

    def begin(self, cable: Port) -> None:
        for place in self._places(cable):
            if not self._outages[place]:
                # Packets move between the readings, so their order is the one that cannot cause a false alarm.
                entered = self._entered(place)
                self._missing[place] -= entered - self._accepted(place) - _IN_TRANSIT
            self._outages[place] += 1

    def end(self, cable: Port) -> None:
        for place in self._places(cable):
            self._outages[place] -= 1
            if not self._outages[place]:
                self._close(place)

    def totals(self) -> Counter[str]:
        """By place. Call it once nothing is in flight."""
        for place in +self._outages:
            self._close(place)
        self._outages.clear()
        return self._missing

    def _close(self, place: str) -> None:
        accepted = self._accepted(place)
        self._missing[place] += self._entered(place) - accepted

    def _places(self, cable: Port) -> list[str]:
        switches = (node for node in (cable.node, cable.peer) if node not in self._network.host_sites)
        return [cable.name, self._network.opposite(cable).name, *switches]

    def _entered(self, place: str) -> int:
        if place in self._network.switches:
            return sum(self._links.arrived_at(port).packets for port in self._network.ports[place].values())
        space = self._links.namespace_of(self._network.port(place))
        return sum(queue.packets for queue in space.queues() if queue.port == place)

    def _accepted(self, place: str) -> int:
        if place in self._network.switches:
            own = (queue for queue in self._links.switches.queues() if queue.port.startswith(f"{place}:"))
            return sum(queue.packets + queue.drops + queue.backlog_packets for queue in own)
        stage = self._links.arrived_at(self._network.opposite(self._network.port(place)))
        return stage.packets + stage.drops + stage.backlog_packets
