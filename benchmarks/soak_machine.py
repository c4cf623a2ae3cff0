"""What a run could leave on a machine, and things of the machine's owner that it must not touch."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from measuring import family

from trainbed.system.commands import run_command

_SWITCH = """
export OVS_RUNDIR=/run/decoy OVS_DBDIR=/run/decoy OVS_LOGDIR=/run/decoy
"""
_START_SWITCH = """
mkdir /run/decoy && ip link set lo up && ovsdb-tool create
ovsdb-server --remote=punix:db.sock --detach --pidfile && ovs-vsctl --no-wait init && ovs-vswitchd --detach --pidfile
ip link add name s0-eth1 type veth peer name h0-eth0
ovs-vsctl add-br s0 -- add-port s0 s0-eth1 && ovs-ofctl add-flow s0 udp,actions=drop
"""
_SHOW_SWITCH = "ovs-vsctl show && ovs-dpctl show | grep port && ovs-ofctl --no-stats dump-flows s0"
_SETTINGS = ("net", "vm/overcommit_memory", "fs/file-max", "fs/inotify", "kernel/pty/max", "kernel/pid_max")
_NAMESPACE_LIMIT = Path("/proc/sys/user/max_net_namespaces")


def living(pid: int) -> set[int]:
    """Its descendants. It must adopt orphans, and those that have ended are reaped here."""
    found = set()
    for member in family(pid) - {pid}:
        with suppress(OSError):
            if os.waitpid(member, os.WNOHANG)[0]:
                continue
        found.add(member)
    return found


def snapshot() -> set[str]:
    lines = {f"process {pid}: {_read(f'/proc/{pid}/comm')}" for pid in living(os.getpid())}
    lines |= {f"link {name}" for name in os.listdir("/sys/class/net")}
    lines |= {f"mount {line}" for line in _read("/proc/mounts").splitlines()}
    lines |= {f"module {name}" for name in re.findall(r"^trainbed\w+", _read("/proc/modules"), re.M)}
    for setting in (Path("/proc/sys", name) for name in _SETTINGS):
        lines |= {f"{path} = {_read(path)}" for path in (setting, *setting.rglob("*")) if "_count" not in path.name}
    return lines


def changes(before: set[str], in_own_guest: bool, patience_s: float) -> list[str]:
    """The kernel takes a moment to remove what was killed."""
    deadline = time.monotonic() + patience_s
    while True:
        found = sorted(snapshot() ^ before) + ["a network namespace"] * (in_own_guest and _has_namespaces())
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.1)


def _has_namespaces() -> bool:
    """Even one that no process or mount names: it counts against a limit of one."""
    limit = _NAMESPACE_LIMIT.read_text()
    _NAMESPACE_LIMIT.write_text("1")
    try:
        return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0
    finally:
        _NAMESPACE_LIMIT.write_text(limit)


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


class Decoys:
    """What `mn -c` would destroy. In a guest of our own, also a bridge and links with a run's names."""

    def __init__(self, process: "subprocess.Popen[bytes]", file: Path, has_switch: bool) -> None:
        self._process, self._file, self._has_switch = process, file, has_switch

    def state(self) -> tuple[object, ...]:
        switch = run_command(["sh", "-c", _SWITCH + _SHOW_SWITCH]) if self._has_switch else None
        return self._process.poll(), self._file.exists(), switch


@contextmanager
def decoys(in_own_guest: bool) -> Iterator[Decoys]:
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.NamedTemporaryFile(dir="/tmp", prefix="vconn", suffix=".log")).name)
        process = stack.enter_context(subprocess.Popen(["mininet:h0", "1d"], executable="sleep"))
        stack.callback(process.kill)
        if in_own_guest:
            quiet = subprocess.DEVNULL
            subprocess.run(["sh", "-ec", _SWITCH + _START_SWITCH], check=True, stdout=quiet, stderr=quiet)
        yield Decoys(process, file, in_own_guest)
