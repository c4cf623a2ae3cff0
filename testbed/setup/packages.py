"""The system packages that Trainbed needs, and installing them through apt."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.system.commands import SYSTEM_PATH, find_program
from trainbed.testbed.guest.source import PACKAGED


@dataclass(frozen=True)
class Package:
    name: str  # in Debian and Ubuntu
    provides: str  # a program or a file, by which it is found however it was installed
    project: str  # what to look for in any other distribution
    everywhere: bool = True  # false if a supported distribution lacks it, and Trainbed can do without

    def present(self) -> bool:
        return os.path.exists(self.provides) if os.path.isabs(self.provides) else bool(find_program(self.provides))


SWITCH = Package("openvswitch-switch", "ovs-vswitchd", "Open vSwitch")
FOR_RUNS = (
    Package("mininet", "mnexec", "Mininet"),
    SWITCH,
    Package("iproute2", "ip", "iproute2"),
    Package("util-linux", "setpriv", "util-linux"),
)
# For looking into a network, and for the real clock's modules.
TOOLS = (
    Package("tshark", "tshark", "Wireshark"),
    Package("iputils-ping", "ping", "iputils"),
    Package("iperf3", "iperf3", "iperf3"),
    Package("kmod", "modprobe", "kmod"),
    Package("procps", "sysctl", "procps"),
)
COMPILER = (Package("gcc", "gcc", "GCC"), Package("make", "make", "GNU Make"))
FOR_KERNEL = (
    *COMPILER,
    Package("libc6-dev", "/usr/include/stdio.h", "glibc's headers"),
    Package("flex", "flex", "flex"),
    Package("bison", "bison", "Bison"),
    Package("bc", "bc", "bc"),
    Package("patch", "patch", "GNU patch"),
    Package("xz-utils", "xz", "xz"),
)
KERNEL_SOURCE = Package("linux-source-6.12", str(PACKAGED), "Linux 6.12", everywhere=False)

_APT_LISTS = Path("/var/lib/apt/lists")
# With no questions, iperf3 stays off. With systemd out of reach, no package starts its service.
_QUIETLY = ("env", "DEBIAN_FRONTEND=noninteractive", "SYSTEMD_OFFLINE=1")
# A machine that has just booted may be upgrading itself, and holds dpkg's lock meanwhile.
_INSTALL = ("apt-get", "install", "-y", "-qq", "-o", "DPkg::Lock::Timeout=300", "--no-install-recommends")
_SWITCH_SERVICES = ("openvswitch-switch.service", "ovs-record-hostname.service")


def has_apt() -> bool:
    return bool(find_program("apt-get") and find_program("dpkg"))


def missing(packages: Sequence[Package]) -> list[Package]:
    return [package for package in dict.fromkeys(packages) if not package.present()]


def to_install(packages: Sequence[Package]) -> list[Package]:
    """Those that are missing, but for any that this distribution is known not to have."""
    return [package for package in missing(packages) if package.everywhere or _may_be_offered(package)]


def install_commands(packages: Sequence[Package]) -> list[list[str]]:
    """One to update apt's lists, one to install, and any to tidy up."""
    commands = [
        ["apt-get", "update", "-qq"],
        [*_QUIETLY, *_INSTALL, *(package.name for package in packages)],
    ]
    if SWITCH in packages and find_program("systemctl"):
        # Every run has daemons of its own, so the machine's need not start at boot either.
        commands.append(["systemctl", "disable", "--quiet", *_SWITCH_SERVICES])
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    return [sudo + command for command in commands]


def install(packages: Sequence[Package]) -> None:
    """Does nothing, and needs no sudo, if nothing is missing."""
    if not (wanted := to_install(packages)):
        return
    names = " ".join(package.name for package in wanted)
    if os.geteuid() != 0 and not find_program("sudo"):
        raise MachineError(f"there is no sudo to install packages with. As root, run: apt-get install {names}")
    print(f"Installing system packages: {names}", file=sys.stderr)
    update, *_ = install_commands(wanted)
    _succeeds(update)  # one dead repository fails it, and the others may do
    if not (wanted := to_install(packages)):
        return
    _, apt_install, *_ = install_commands(wanted)
    if not _succeeds(apt_install):
        raise MachineError(
            f"apt could not install {' '.join(package.name for package in wanted)}. Put right what it said above, "
            "and run this again. On Ubuntu, the 'universe' repository must be on."
        )
    _, _, *tidying = install_commands(wanted)  # asked afresh, as apt may have brought systemd along
    for command in tidying:
        _succeeds(command)


def _may_be_offered(package: Package) -> bool:
    if not any(_APT_LISTS.glob("*Packages*")):
        return True
    command = ["apt-cache", "policy", f"^{re.escape(package.name)}$"]
    policy = subprocess.run(command, env={"PATH": SYSTEM_PATH, "LC_ALL": "C"}, capture_output=True, text=True).stdout
    return bool(re.search(r"Candidate: \d", policy))


def _succeeds(command: list[str]) -> bool:
    print(f"  {shlex.join(command)}", file=sys.stderr, flush=True)
    environment = os.environ | {"PATH": SYSTEM_PATH}
    return subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode == 0
