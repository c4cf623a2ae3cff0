"""What `trainbed setup` does to a machine, and the same in words."""

import os
import shlex
import sys
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.core.progress import Progress
from trainbed.core.torch_versions import installed_version
from trainbed.testbed.guest.archive import import_guest
from trainbed.testbed.guest.kernel import ensure_kernel, find_kernel
from trainbed.testbed.guest.source import ARCHIVE, chosen_tarball, download, source_tarball
from trainbed.testbed.setup import packages
from trainbed.testbed.setup.machine import examine_guest, examine_packages, examine_system, examine_torch, require
from trainbed.testbed.setup.packages import COMPILER, FOR_KERNEL, FOR_RUNS, KERNEL_SOURCE, TOOLS, Package
from trainbed.testbed.setup.torch_setup import pip_commands

GUEST_VARIABLE = "TRAINBED_GUEST"


def steps_in_words(guest: bool) -> list[str]:
    """As a shell script, whose comments are what only `setup` or the user can do."""
    wanted = packages.to_install(_wanted(guest)) if packages.has_apt() else []
    lines = [shlex.join(command) for command in packages.install_commands(wanted)] if wanted else []
    if not packages.has_apt():
        lines += [f"# Install {item.project}, for {item.provides}" for item in packages.missing(_wanted(guest))]
    if pip_commands():
        lines.append(" || ".join(map(shlex.join, pip_commands())))
    if guest and _archive_to_import():
        lines.append(f"# Import the guest in {_archive_to_import()}")
    elif guest and not find_kernel():
        if needs_download() and KERNEL_SOURCE not in wanted:
            lines.append(f"# Download Linux 6.12 from {ARCHIVE}")
        lines.append("# Build the guest kernel")
    return lines


def require_linux() -> None:
    require(examine_system(), "run Trainbed")


def refuse_unsupported_torch() -> None:
    """It is the user's own, so set-up does not replace it."""
    if installed_version():
        require([examine_torch()], "run training jobs")


def import_chosen_guest(progress: Progress) -> None:
    if archive := _archive_to_import():
        import_guest(archive, None, progress)


def provide_guest(progress: Progress) -> Path:
    if needs_download():
        download(progress)
    require(examine_guest(), "run the guest")
    return ensure_kernel(progress)


def install_packages(guest: bool) -> None:
    """Someone without root can still go on if only tools are missing."""
    require_linux()
    essential = (*FOR_RUNS, *(FOR_KERNEL if _will_build(guest) else ()))
    if packages.has_apt():
        try:
            packages.install(_wanted(guest))
        except MachineError as error:
            if packages.missing(essential):
                raise
            print(f"trainbed: {error}", file=sys.stderr)
    require(examine_packages(essential), "run Trainbed")
    if tools := packages.missing((*TOOLS, *COMPILER)):
        names = ", ".join(f"{tool.provides} ({tool.project})" for tool in tools)
        print(f"trainbed: going on without {names}. Install them for the features that use them.", file=sys.stderr)


def needs_download() -> bool:
    return not (find_kernel() or chosen_tarball() or source_tarball().exists())


def _archive_to_import() -> Path | None:
    chosen = os.environ.get(GUEST_VARIABLE)
    return Path(chosen) if chosen and not find_kernel() else None


def _will_build(guest: bool) -> bool:
    return guest and not find_kernel() and not _archive_to_import()


def _wanted(guest: bool) -> list[Package]:
    if not _will_build(guest):
        return [*FOR_RUNS, *TOOLS, *COMPILER]
    source = [KERNEL_SOURCE] if packages.has_apt() and needs_download() else []
    return [*FOR_RUNS, *TOOLS, *FOR_KERNEL, *source]
