"""TCP settings of a host, made before any of its sockets opens."""

import platform
import re
import socket
from collections.abc import Mapping

from pyroute2 import IPRoute, NetlinkError

from trainbed.core.errors import RunError, expect
from trainbed.core.units import MILLISECOND
from trainbed.model.demands import socket_buffer
from trainbed.model.plan import Plan
from trainbed.system.sysctl import set_sysctls
from trainbed.topologies.network import Port
from trainbed.workloads.background import MOST_CONNECTIONS

Routes = dict[tuple[str, int], tuple[Port, dict[str, object]]]  # by prefix: the link, and TCP's settings

_LOCAL_TABLE = 255
_LOCK_RTO_MIN = 1 << 13  # the kernel ignores a route's rto_min unless it is locked
# The one next hop of every host. Nothing has this address: switches route by IP, as a data centre's do.
GATEWAY_ADDRESS = "10.255.255.254"
GATEWAY_MAC = "02:00:00:ff:ff:fe"
ALL_HOSTS = "10.0.0.0", 8  # an address and its prefix length


def first_congestion_control(plan: Plan, host: str, peer: str) -> str:
    """What connections to a peer open with. Where their jobs differ it is Reno, which leaves nothing behind.

    A socket that has once had BBR stays paced, and keeps BBR's window.
    """
    ranks = plan.ranks_by_host[host]
    jobs = [job for job, rank in ranks if any(job.hosts[other] == peer for other in job.peers(rank))]
    names = {job.congestion_control or plan.scheme.congestion_control for job in jobs}
    return names.pop() if len(names) == 1 else "reno"


def configure_tcp(plan: Plan, host: str, any_program: bool) -> None:
    """Call it inside the host's network namespace. With `any_program`, any program's connections get the settings."""
    buffer = socket_buffer(plan, host)
    set_sysctls(
        {
            "net.ipv4.tcp_ecn": int(plan.scheme.ecn),
            "net.ipv4.tcp_ecn_fallback": 0,
            "net.ipv4.tcp_slow_start_after_idle": int(plan.tcp.slow_start_after_idle),
            "net.ipv4.tcp_no_metrics_save": 1,
            "net.ipv4.tcp_rmem": f"4096 {buffer} {buffer}",
            "net.ipv4.tcp_wmem": f"4096 {buffer} {buffer}",
            # How much a socket may have in its host's own queue. Kernels differ in their default.
            "net.ipv4.tcp_limit_output_bytes": 1 << 20,
        }
    )
    if any(job.traffic for job, _ in plan.ranks_by_host.get(host, ())):
        set_sysctls({"net.ipv4.tcp_max_syn_backlog": MOST_CONNECTIONS})  # the default depends on the machine's memory
    if plan.scheme.paced:
        # As high as they go. Or Linux also spreads each window over the round trip, which delays a message on a WAN.
        set_sysctls({"net.ipv4.tcp_pacing_ss_ratio": 1000, "net.ipv4.tcp_pacing_ca_ratio": 1000})
    if plan.has_outages:
        set_sysctls({"net.ipv4.tcp_retries2": 255})  # or a connection would give up after a quarter of an hour
    wanted: Routes = {}
    if any_program:
        settings = _metrics(plan, plan.scheme.congestion_control, min(plan.network.mtus))
        usual, others = plan.routes.exits(host)
        wanted = {(plan.network.address(target), 32): (port, settings) for target, port in others.items()}
        wanted[ALL_HOSTS] = usual, settings
    wanted |= _to_peers(plan, host, {peer: plan.routes.exit(host, peer) for peer in plan.peers(host)})
    with IPRoute() as ip:
        if any(job.hosts.count(host) > 1 for job, _ in plan.ranks_by_host.get(host, ())):
            _hasten_loopback(ip, plan, host)
        _set_routes(ip, wanted)


def move_routes(plan: Plan, host: str, exits: Mapping[str, Port]) -> None:
    """Send to these peers over these links. Call it inside the host's network namespace."""
    with IPRoute() as ip:
        _set_routes(ip, _to_peers(plan, host, exits))


def _to_peers(plan: Plan, host: str, exits: Mapping[str, Port]) -> Routes:
    routes: Routes = {}
    for peer, port in exits.items():
        # On routes, because a namespace's default may only be one of the machine's "allowed" congestion controls.
        name = first_congestion_control(plan, host, peer)
        routes[plan.network.address(peer), 32] = port, _metrics(plan, name, plan.mtu(host, peer))
    return routes


def _metrics(plan: Plan, congestion_control: str, mtu: int) -> dict[str, object]:
    metrics: dict[str, object] = {
        "lock": _LOCK_RTO_MIN,
        "rto_min": plan.tcp.rto_min // MILLISECOND,
        "initcwnd": plan.tcp.initial_window,
        "initrwnd": plan.tcp.initial_window,
    }
    if not _delayed_ack_follows_rto_min():
        metrics["quickack"] = 1
    return metrics | {"cc_algo": congestion_control, "mtu": mtu}


def _set_routes(ip: IPRoute, wanted: Routes) -> None:
    indices = {port: socket.if_nametoindex(port.interface) for port, _ in wanted.values()}
    for (address, length), (port, settings) in wanted.items():
        way = {"gateway": GATEWAY_ADDRESS, "oif": indices[port]}
        try:
            ip.route("replace", dst=address, dst_len=length, metrics=dict(settings), **way)
        except NetlinkError as error:
            name = str(settings["cc_algo"])
            raise RunError(
                f"the kernel refused a route with congestion control '{name}' ({error}). Check the name: the "
                f"guest has cubic, reno, bbr and dctcp, and the real clock what 'modprobe tcp_{name}' can load."
            ) from None
    found = {route.get("dst"): route for route in ip.route("dump", table=254)}
    for (address, _), (port, settings) in wanted.items():
        expect(f"the route to {address}", settings, {key: found[address].get("metrics").get(key) for key in settings})
        expect(f"the interface of the route to {address}", indices[port], found[address].get("oif"))


def _hasten_loopback(ip: IPRoute, plan: Plan, host: str) -> None:
    """Between ranks of the host nothing may wait for a timer, as delayed ACKs and BBR's pacing would."""
    address, metrics = plan.network.address(host), {"quickack": 1, "cc_algo": "reno"}
    (index,) = ip.link_lookup(ifname=plan.network.nic(host).interface)
    route = {"table": _LOCAL_TABLE, "type": "local", "scope": "host", "oif": index, "prefsrc": address}
    ip.route("replace", dst=address, dst_len=32, metrics=dict(metrics), **route)
    found = next(item for item in ip.route("dump", table=_LOCAL_TABLE) if item.get("dst") == address).get("metrics")
    expect(f"the route inside {host}", metrics, {key: found and found.get(key) for key in metrics})


def _delayed_ack_follows_rto_min() -> bool:
    """Before Linux 6.7 an ACK may wait 40 ms, and a shorter timeout would fire with nothing lost."""
    return tuple(int(part) for part in re.findall(r"\d+", platform.release())[:2]) >= (6, 7)
