"""The os-ken application, and its launcher. It passes what switches say to the controller's own thread."""

import logging
import queue
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from os_ken import cfg
from os_ken.base import app_manager
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, DEAD_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from os_ken.ofproto import ofproto_v1_3

from trainbed.controller.address import OPENFLOW_HOST, OPENFLOW_PORT
from trainbed.core.errors import RunError, expect
from trainbed.system.children import give_up
from trainbed.system.messages import PortStatus

_LISTENING = "0A"  # as /proc/net/tcp writes that state


class TrainbedApp(app_manager.OSKenApp):  # type: ignore[misc]
    OFP_VERSIONS = (ofproto_v1_3.OFP_VERSION,)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.port_listener: Callable[[PortStatus], None] | None = None

    @set_ev_cls(ofp_event.EventOFPStateChange, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def switch_connected(self, event: Any) -> None:
        self.arrivals.put(event.datapath)

    @set_ev_cls(ofp_event.EventOFPStateChange, DEAD_DISPATCHER)  # type: ignore[untyped-decorator]
    def switch_lost(self, event: Any) -> None:
        if event.datapath.id:
            give_up(RunError(f"it lost its connection to Open vSwitch (datapath {event.datapath.id})"))

    @set_ev_cls(ofp_event.EventOFPErrorMsg, [CONFIG_DISPATCHER, MAIN_DISPATCHER])  # type: ignore[untyped-decorator]
    def switch_refused(self, event: Any) -> None:
        error = event.msg
        give_up(RunError(f"datapath {error.datapath.id} sent OpenFlow error type {error.type}, code {error.code}"))

    @set_ev_cls(  # type: ignore[untyped-decorator]
        [ofp_event.EventOFPBarrierReply, ofp_event.EventOFPFlowStatsReply], MAIN_DISPATCHER
    )
    def switch_replied(self, event: Any) -> None:
        self.replies.put(event.msg)

    @set_ev_cls(ofp_event.EventOFPPortStatus, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def port_changed(self, event: Any) -> None:
        port = event.msg.desc
        if self.port_listener and port.port_no <= ofproto_v1_3.OFPP_MAX:
            is_down = port.state & ofproto_v1_3.OFPPS_LINK_DOWN or port.config & ofproto_v1_3.OFPPC_PORT_DOWN
            self.port_listener(PortStatus(event.msg.datapath.id, port.port_no, not is_down))


class _StopOnError(logging.Handler):
    """os-ken logs what its threads and handlers raise, and carries on."""

    def emit(self, record: logging.LogRecord) -> None:
        give_up(RunError(f"os-ken reported: {self.format(record)}"))


def launch() -> TrainbedApp:
    """Start the app, and return once it listens: on loopback, and nowhere else."""
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger().addHandler(_StopOnError(logging.ERROR))
    manager = app_manager.AppManager.get_instance()
    manager.load_apps([__name__])
    cfg.CONF(args=[], default_config_files=[], default_config_dirs=[])
    cfg.CONF.set_override("ofp_listen_host", OPENFLOW_HOST)
    cfg.CONF.set_override("ofp_tcp_listen_port", OPENFLOW_PORT)
    cfg.CONF.set_override("socket_timeout", 86400.0)
    manager.instantiate_apps(**manager.create_contexts())
    while not (listeners := _listeners()):
        time.sleep(0.01)
    expect("the controller's address", [(OPENFLOW_HOST, OPENFLOW_PORT)], listeners)
    app: TrainbedApp = manager.applications[TrainbedApp.__name__]
    return app


def _listeners() -> list[tuple[str, int]]:
    """The namespace is private, so every listener in it is ours."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    addresses = (local.split(":") for _, local, _, state, *_ in rows if state == _LISTENING)
    return [(socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)) for host, port in addresses]
