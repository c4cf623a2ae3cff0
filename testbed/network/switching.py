"""The run's own Open vSwitch daemons."""

import os
import socket
import time
from functools import partial
from pathlib import Path

from trainbed.core.units import SECOND
from trainbed.system.children import Processes
from trainbed.system.commands import run_command
from trainbed.system.libc import mount, sleep_until, unshare_mounts

_FOLDER_VARIABLES = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR")
_SETTINGS = {
    # Packets take the kernel's path, so more threads only add wake-ups.
    "n-handler-threads": 1,
    "n-revalidator-threads": 1,
    # A flow that leaves the kernel while its job computes would delay the next packet.
    "max-idle": 86_400_000,
    "stats-update-interval": 86_400_000,
}


def start_database(processes: Processes, scratch: Path) -> None:
    os.environ.update(dict.fromkeys(_FOLDER_VARIABLES, str(scratch)))
    run_command(["ovsdb-tool", "create"])
    processes.fork("ovsdb-server", "ovsdb-server", "ovs.log", partial(_serve_database, scratch))
    while not _is_listening(scratch / "db.sock"):
        processes.loop.run_for(SECOND // 100)
    settings = [f"other_config:{key}={value}" for key, value in _SETTINGS.items()]
    run_command(["ovs-vsctl", "--no-wait", "init", "--", "set", "Open_vSwitch", ".", *settings])


def _is_listening(path: Path) -> bool:
    """Not left to `ovs-vsctl --retry`, which would wait for a server that has died."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


def _serve_database(scratch: Path) -> None:
    """The server insists on writing to /tmp, which is read-only in a guest. So it gets its own."""
    os.chdir(scratch)
    unshare_mounts()
    mount("tmpfs", Path("/tmp"), "mode=0700")
    os.environ.update(dict.fromkeys(_FOLDER_VARIABLES, "/proc/self/cwd"))
    os.execvp("ovsdb-server", ["ovsdb-server", "--remote=punix:db.sock", "-vsyslog:off", "-vconsole:warn"])


def start_switch_daemon(processes: Processes, preload: Path) -> None:
    """Call it once the database is complete: the daemon goes over every port at each change."""
    # Open vSwitch starts no handler threads in a machine's first ten seconds.
    if time.monotonic_ns() < 11 * SECOND:
        sleep_until(11 * SECOND)
    command = ["ovs-vswitchd", "-vsyslog:off", "-vconsole:warn"]
    environment = {**os.environ, "LD_PRELOAD": str(preload)} if preload.exists() else os.environ
    processes.fork(command[0], command[0], "ovs.log", lambda: os.execvpe(command[0], command, environment))
