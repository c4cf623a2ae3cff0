"""What a run leaves unloaded of each library. The order of imports is delicate: test each new release."""

import gc
import importlib
import sys
from types import ModuleType

from trainbed.system.deferred_imports import defer, skip_front

_TORCH = """
    _meta_registrations _native _size_docs _storage_docs _tensor_docs compiler distributed._meta_registrations
    distributions export fx.experimental.sym_node masked nested nn.intrinsic nn.qat nn.quantizable nn.quantized optim
    profiler quantization quasirandom utils.data
"""
_OTHER_OPENFLOWS = ("1_0", "1_2", "1_4", "1_5")
_PACKET_PARSERS = "arp ethernet icmp icmpv6 ipv4 ipv6 lldp mpls packet"


def import_supervisor() -> ModuleType:
    skip_front("pyroute2", {"IPRoute": "pyroute2.iproute", "NetlinkError": "pyroute2.netlink.exceptions"})
    # Mininet wants only distutils.version, for which setuptools would load all of itself.
    shim = sys.modules.get("_distutils_hack")
    if shim and sys.version_info < (3, 12):
        shim.remove_shim()
    return _import("trainbed.testbed.supervision.supervisor")


def import_controller() -> ModuleType:
    """It speaks OpenFlow 1.3 alone, and is sent no packets."""
    defer({f"os_ken.ofproto.ofproto_v{version}_parser": () for version in _OTHER_OPENFLOWS})
    defer({f"os_ken.lib.packet.{name}": () for name in _PACKET_PARSERS.split()})
    return _import("trainbed.controller.process")


def import_gloo() -> ModuleType:
    """For ranks that only move tensors. A process that trains needs a whole torch, so must not be forked from this."""
    defer({f"torch.{name}": () for name in _TORCH.split()})
    defer({"torch._higher_order_ops": ("cond", "while_loop"), "torch.func": ("vmap",)})
    return _import("trainbed.hostagent.transports.gloo")


def import_training() -> ModuleType:
    """In place of `import_gloo`, with the whole of torch."""
    return _import("trainbed.hostagent.gnn.transport")


def _import(module: str) -> ModuleType:
    gc.disable()  # what imports make stays, so there is nothing to collect
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
