"""Installs the programs that only tests need. A test skips if its program cannot be had."""

import sys

from trainbed.core.errors import MachineError
from trainbed.testbed.setup.packages import Package, has_apt, install, missing

PROGRAMS = {name: name for name in ("chromium", "vagrant", "xorriso", "zsh", "fish")}
PROGRAMS |= {"qemu-utils": "qemu-img", "vagrant-libvirt": "/usr/share/vagrant-plugins/plugins.d/vagrant-libvirt.json"}
PROGRAMS |= {"exfat-fuse": "mount.exfat-fuse", "exfatprogs": "mkfs.exfat"}
TOOLS = [Package(name, program, name, everywhere=False) for name, program in PROGRAMS.items()]

if __name__ == "__main__":
    try:
        if has_apt():
            install(TOOLS)
    except MachineError as error:
        sys.exit(f"test: {error}")
    if lacking := missing(TOOLS):
        print(f"test: tests that need these will be skipped: {', '.join(tool.name for tool in lacking)}")
