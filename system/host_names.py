"""Lets a process, and those that it starts, call a run's hosts by name."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from trainbed.system import libc
from trainbed.system.commands import run_command


def name_hosts(addresses: Mapping[str, str], scratch: Path) -> None:
    """From here on the process has mounts of its own."""
    libc.unshare_mounts()
    run_command(["mount", "--make-rslave", "/"])
    # torch's store listens on IPv6, and looks up its clients by their mapped addresses.
    ours = "".join(f"{address} {host}\n::ffff:{address} {host}.mapped\n" for host, address in addresses.items())
    _edit(Path("/etc/hosts"), lambda known: ours.encode() + known, scratch)
    # A query to a name server would enter the network, and be lost there.
    _edit(Path("/etc/nsswitch.conf"), lambda known: re.sub(rb"(?m)^hosts:.*", b"hosts: files", known), scratch)


def _edit(file: Path, change: Callable[[bytes], bytes], scratch: Path) -> None:
    if file.exists():
        copy = scratch / f"{file.name}-{os.getpid()}"
        copy.write_bytes(change(file.read_bytes()))
        copy.chmod(0o644)
        run_command(["mount", "--bind", str(copy), str(file)])
