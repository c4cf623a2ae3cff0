"""Taps a host, a link or the OpenFlow channel of a network that is up, from any process forked from its supervisor."""

import select
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from trainbed.controller.address import OPENFLOW_PORT
from trainbed.model.plan import MESSAGE_HEADERS, WHOLE_PACKETS, Plan
from trainbed.system.connection_log import ConnectionLog
from trainbed.system.libc import inside_namespace, sleep_until
from trainbed.testbed.capture import ring
from trainbed.testbed.capture.targets import LARGEST_RING, Target
from trainbed.testbed.capture.trimming import Trimmer
from trainbed.testbed.capture.writer import Owners, Writer
from trainbed.testbed.network.links import Links

_FROM_CONTROLLER = OPENFLOW_PORT.to_bytes(2, "big")


def stream(
    plan: Plan,
    links: Links,
    scratch: Path,
    target: Target,
    file: BinaryIO,
    *,
    stop: int,
    snap_length: int | None = None,
    limit: int | None = None,
) -> list[str]:
    """Write pcapng to the buffered `file` until the descriptor `stop` is readable or hung up, or the reader has gone.

    The header is flushed at once, and each packet within about 40 ms. `snap_length` is the plan's unless given: a
    number of bytes, `MESSAGE_HEADERS` or `WHOLE_PACKETS`. Past `limit` bytes, packets are only counted. Returns what
    the stream lacks, as sentences to put after its name; the stream's closing statistics say the same.
    """
    tap = Tap(plan, links, target, snap_length or plan.capture_length, LARGEST_RING)
    gaps: list[str] = []
    try:
        with suppress(BrokenPipeError, ConnectionResetError):
            writer = Writer(file, target, Owners(plan.network, ConnectionLog(scratch)), tap.snap_length, limit)
            poller = select.poll()
            for descriptor in (tap.ring.fileno(), stop):
                poller.register(descriptor, select.POLLIN)
            try:
                while stop not in dict(poller.poll()):
                    writer.write(tap.take())
                tap.until = time.time_ns()
                sleep_until(time.monotonic_ns() + ring.FLUSH_TIME)
                writer.write(tap.take())
            finally:
                missed = tap.ring.missed()
                gaps = writer.gaps(missed)
            writer.finish(tap.until, missed)
    finally:
        tap.ring.close()
    return gaps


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
