"""Runs a client's command on a node of the network."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainbed.core.errors import InputError, suggest
from trainbed.system import libc
from trainbed.system.commands import SYSTEM_PATH, find_program
from trainbed.system.host_names import name_hosts
from trainbed.system.sudo import User
from trainbed.testbed.live.protocol import Request
from trainbed.testbed.network.links import Links
from trainbed.topologies.network import Network

# For tc and sysctl, captures, low ports, Open vSwitch's sockets, and the names in `ss -p`.
_POWERS = "+net_admin,+net_raw,+net_bind_service,+dac_override,+sys_ptrace"
_NOT_FOUND, _NOT_RUNNABLE = 127, 126


def as_user(user: User | None) -> list[str]:
    """A command prefix. Files then belong to whoever typed sudo, and Wireshark loads that user's plugins."""
    if user is None:
        return []
    identity = [f"--reuid={user.uid}", f"--regid={user.gid}", f"--groups={','.join(map(str, user.groups()))}"]
    return [find_program("setpriv") or "setpriv", *identity, f"--inh-caps={_POWERS}", f"--ambient-caps={_POWERS}"]


def adopt_environment(request: Request) -> None:
    """The client's folder and variables, but the network's own Open vSwitch."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("OVS_")}
    if not os.access("/tmp", os.W_OK):  # in a guest
        ours["TMPDIR"] = os.environ["TMPDIR"]
    path = os.pathsep.join(filter(None, [request.environment.get("PATH"), SYSTEM_PATH]))
    os.environ.clear()
    os.environ.update(request.environment | ours | {"PATH": path})
    try:
        os.chdir(request.folder)
    except OSError as error:
        raise InputError(f"the network cannot enter {request.folder}: {error.strerror}. Use another folder.") from None


def split_node(words: tuple[str, ...], network: Network) -> tuple[str | None, tuple[str, ...]]:
    """The node that the first word names, if it does, and the command."""
    node = words[0] if words and words[0] in network.ports else None
    if words and not node and re.fullmatch(r"[hs]\d+", words[0]):
        raise InputError(f"this network has no node '{words[0]}'. {suggest(words[0], network.ports)}")
    if node:
        words = words[1:]
    return node, (words[1:] if words[:1] == ("--",) else words)


def run_on_node(
    request: Request, node: str | None, words: tuple[str, ...], network: Network, links: Links, scratch: Path
) -> NoReturn:
    if node in links.hosts:
        libc.enter_namespace(links.hosts[node].descriptor)
    # For this command alone, hosts can be called by name, and /sys lists the node's interfaces.
    name_hosts({host: network.address(host) for host in network.hosts}, scratch)
    with suppress(OSError):  # it is refused where /sys is this namespace's already
        libc.mount("sysfs", Path("/sys"), "")
    adopt_environment(request)
    if not words:
        words, os.environ["PS1"] = ("bash", "--norc"), f"{node or 'switches'}> "
    command = [*as_user(request.user), *words]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"trainbed: cannot run '{words[0]}': {error.strerror}.", file=sys.stderr)
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)
