"""Taps a host, a link or the OpenFlow channel of a network that is up, from any process forked from its supervisor."""

from trainbed.controller.address import OPENFLOW_PORT
from trainbed.model.plan import MESSAGE_HEADERS, WHOLE_PACKETS, Plan
from trainbed.system.libc import inside_namespace
from trainbed.testbed.capture import ring
from trainbed.testbed.capture.targets import Target
from trainbed.testbed.capture.trimming import Trimmer
from trainbed.testbed.network.links import Links

_FROM_CONTROLLER = OPENFLOW_PORT.to_bytes(2, "big")


class Tap:
    def __init__(self, plan: Plan, links: Links, target: Target, snap_length: int, ring_size: int) -> None:
        self._target = target
        self._trimmer = Trimmer() if snap_length == MESSAGE_HEADERS else None
        if target.is_openflow or self._trimmer:
            snap_length = WHOLE_PACKETS
        self.snap_length = snap_length
        self.until: int | None = None  # epoch nanoseconds: later packets are left out
        namespace = links.hosts[target.node] if target.is_host else links.switches
        interface: str | None
        if target.is_openflow:  # loopback shows each packet twice
            interface, wanted, sender = "lo", ring.outgoing_on_tcp_port(OPENFLOW_PORT, snap_length), None
        elif target.is_host:
            # The host's interface sees arrivals a whole link delay early. So this takes what the interface sends and
            # what the delay stage releases: both are outgoing to the kernel.
            interface, wanted = None, ring.outgoing_except_loopback(snap_length)
            sender = namespace.tc.interfaces[namespace.ports[0].interface]
        else:
            # Either end of a link sees both directions as they leave their queues, before delay and loss.
            from_host = target.node in links.hosts
            outbound, inbound = target.directions
            interface = plan.network.port(inbound if from_host else outbound).interface
            wanted = ring.everything(snap_length)
            sender = None if from_host else namespace.tc.interfaces[interface]
        with inside_namespace(namespace.descriptor):
            self.ring = ring.Ring(interface, wanted, ring_size, sender)

    def take(self) -> list[ring.Packet]:
        packets = self.ring.take()
        if self.until is not None:
            packets = [(when, data, length, out) for when, data, length, out in packets if when <= self.until]
        if self._target.is_openflow:
            packets = [
                (when, data, length, data.startswith(_FROM_CONTROLLER, ring.SOURCE_PORT))
                for when, data, length, _ in packets
            ]
        elif self._trimmer:
            packets = [(when, self._trimmer.trim(data), length, out) for when, data, length, out in packets]
        return packets
