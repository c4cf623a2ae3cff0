"""Accounts for every packet after a run. One lost outside a modelled queue makes the numbers untrustworthy."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.core.events import QueueCounters
from trainbed.core.findings import untrustworthy
from trainbed.core.units import MILLISECOND, SECOND
from trainbed.model.plan import Plan
from trainbed.system.libc import inside_namespace
from trainbed.system.loop import Loop
from trainbed.system.netlink import Statistics
from trainbed.system.sysctl import protocol_counters
from trainbed.testbed.network.links import Links
from trainbed.testbed.network.outage_losses import OutageLosses
from trainbed.testbed.workspace import Outcome
from trainbed.topologies.network import Network, Port

_BAD_PAGE = 1 << 5
_LONGEST_DRAIN = 1000 * SECOND
# Signs that a host's kernel, and not the network, held TCP back.
_HOST_TROUBLE = {
    "TcpExtTCPMemoryPressures": "ran short of TCP memory (raise net.ipv4.tcp_mem)",
    "TcpExtTCPRcvQDrop": "dropped packets at a full receive buffer",
    "TcpExtRcvPruned": "dropped packets at a full receive buffer",
    "TcpExtOfoPruned": "dropped out-of-order packets for lack of memory",
    "TcpExtTCPOFODrop": "dropped out-of-order packets for lack of memory",
    "TcpExtTCPBacklogDrop": "dropped packets at a busy socket",
    "TcpInCsumErrors": "received packets with a wrong checksum",
}


def audit(plan: Plan, links: Links, outages: OutageLosses, loop: Loop, outcome: Outcome) -> None:
    """Call it once the ranks are gone."""
    state, pause = None, plan.longest_round_trip + MILLISECOND
    while True:
        queues = [queue for space in links.namespaces for queue in space.queues()]
        arrivals = links.arrivals()
        waiting = sum(queue.backlog_packets for queue in queues) + sum(s.backlog_packets for s in arrivals.values())
        if not waiting and (queues, arrivals) == state:
            break
        if pause > _LONGEST_DRAIN:
            raise RunError("the network still carried packets long after its jobs had ended.")
        loop.run_for(pause)
        state, pause = (queues, arrivals), 2 * pause
    losses = unexplained_losses(plan.network, queues, arrivals, links.lost(), outages.totals())
    outcome.findings += [untrustworthy("unexplained-loss", loss) for loss in losses]
    if plan.clock == "virtual" and int(Path("/proc/sys/kernel/tainted").read_text()) & _BAD_PAGE:
        outcome.findings.append(untrustworthy("guest-corrupted", "the guest's kernel found its own memory corrupted"))
    outcome.timeouts = 0
    for host in plan.ranks_by_host:
        with inside_namespace(links.hosts[host].descriptor):
            counters = protocol_counters()
        outcome.findings += [untrustworthy("host-trouble", trouble) for trouble in host_trouble(host, counters)]
        outcome.timeouts += counters["TcpExtTCPTimeouts"]


def unexplained_losses(
    network: Network,
    queues: Iterable[QueueCounters],
    arrivals: Mapping[Port, Statistics],
    lossy: Collection[str] = (),
    in_outages: Mapping[str, int] | None = None,
) -> Iterator[str]:
    """Takes totals since the links came up, read while nothing is in flight.

    `lossy` has the ports that events gave a `loss`, and `in_outages` the most that dead links explain at each place.
    """
    explained = Counter(in_outages)
    sent: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    for queue in queues:
        sent[queue.port] += queue.packets
        accepted[queue.port] += queue.packets + queue.drops
    for port, stage in arrivals.items():
        link = network.opposite(port).name
        if stage.drops and not port.settings.loss and link not in lossy:
            yield f"the delay stage of {link} dropped {stage.drops} packets"
        if missing := _beyond(sent[link] - stage.packets - stage.drops, explained[link]):
            yield f"{missing} packets left the queue of {link} and never reached its delay stage"
    for switch in network.switches:
        ports = network.ports[switch].values()
        vanished = sum(arrivals[port].packets - accepted[port.name] for port in ports)
        if missing := _beyond(vanished, explained[switch]):
            yield f"{missing} packets entered {switch} and never reached one of its queues"


def _beyond(missing: int, explained: int) -> int:
    return missing - min(max(missing, 0), explained)


def host_trouble(host: str, counters: Mapping[str, int]) -> Iterator[str]:
    for name, meaning in _HOST_TROUBLE.items():
        if counters.get(name):
            yield f"{host} {meaning}: {name} is {counters[name]}"
