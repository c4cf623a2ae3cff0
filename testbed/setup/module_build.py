"""Compiles congestion controls for the guest's kernel or the machine's own, and caches them."""

import hashlib
import os
import platform
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainbed.core.errors import InputError, MachineError, TrainbedError
from trainbed.core.progress import Progress
from trainbed.core.wording import first_few
from trainbed.model.plan import CongestionModule
from trainbed.system.commands import SYSTEM_PATH, tethered
from trainbed.system.directories import cache_directories, require_safe_for_root, store_in_cache
from trainbed.testbed.guest.kernel import headers_beside
from trainbed.testbed.setup.machine import Finding, examine_packages, require
from trainbed.testbed.setup.packages import COMPILER, has_apt
from trainbed.testbed.supervision.module_loading import Images, kernel_name
from trainbed.testbed.workspace import open_workspace

_KERNEL_IDENTITY = (".config", "Module.symvers", "include/generated/utsrelease.h")
_CHATTER = re.compile(r"make(\[\d+\])?: ")
_MOST_LINES = 30


def build_modules(modules: Sequence[CongestionModule], kernel: Path | None, progress: Progress) -> Images:
    """For a guest with that kernel, or with None for the machine's own."""
    headers = headers_beside(kernel) if kernel else Path("/lib/modules", platform.release(), "build")
    try:
        return {module.name: _cached(module, headers, kernel is not None, progress) for module in modules}
    except OSError as error:
        raise MachineError(f"cannot build a congestion control against {headers}: {error}.") from None


def _cached(module: CongestionModule, headers: Path, is_guest: bool, progress: Progress) -> bytes:
    name = f"modules/{module.name}-{_identity(module, headers, is_guest)}.ko"
    for cache in cache_directories():
        with suppress(OSError):
            return require_safe_for_root(cache / name).read_bytes()
    needs = examine_packages(COMPILER)
    if not is_guest:  # whose headers come with its kernel
        fix = f"sudo apt-get install linux-headers-{platform.release()}" if has_apt() else "install them"
        needs.append(Finding(f"the kernel's headers, {headers}", (headers / "Makefile").exists(), fix))
    require(needs, f"build {module.file.name}")
    progress(f"Building {module.file.name}", None)
    image = _compile(module, headers, is_guest)
    with suppress(OSError):  # a cache that cannot be written only costs time
        store_in_cache(image, cache_directories()[0] / name)
    return image


def _identity(module: CongestionModule, headers: Path, is_guest: bool) -> str:
    files = [headers / name for name in _KERNEL_IDENTITY]
    build = b"" if is_guest else f"{platform.release()} {platform.version()}".encode()
    parts = [module.source, build, *(file.read_bytes() for file in files if file.exists())]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:24]


def _compile(module: CongestionModule, headers: Path, is_guest: bool) -> bytes:
    # In a workspace, because kbuild takes no path with a space in it.
    with open_workspace() as workspace:
        folder, name = workspace.scratch, kernel_name(module)
        (folder / "Kbuild").write_text(f"obj-m := {name}.o\n")
        # The directive has the compiler speak of the user's file, not of the copy.
        escaped = b"".join(b"\\%03o" % byte for byte in os.fsencode(module.file))
        (folder / f"{name}.c").write_bytes(b'#line 1 "%s"\n' % escaped + module.source)
        tree = _mirror(headers, workspace.path / "linux") if is_guest else headers
        command = ["make", "-s", "-C", str(tree), f"M={folder}", "modules"]
        if is_guest:
            command.append("ARCH=um")
        environment = {"PATH": SYSTEM_PATH, "TMPDIR": str(folder)}
        log = folder / "log"
        with open(log, "wb") as output, tethered(command, env=environment, stdout=output, stderr=output) as make:
            if make.wait():
                raise _complaint(module, headers, is_guest, log.read_text(errors="replace").replace(f"{folder}/", ""))
        return (folder / f"{name}.ko").read_bytes()


def _mirror(headers: Path, mirror: Path) -> Path:
    """The same tree at a plain path. kbuild finds its root from the real place of the Makefile."""
    mirror.mkdir()
    for entry in headers.iterdir():
        if entry.name == "Makefile":
            shutil.copyfile(entry, mirror / entry.name)
        else:
            (mirror / entry.name).symlink_to(entry)
    return mirror


def _complaint(module: CongestionModule, headers: Path, is_guest: bool, output: str) -> TrainbedError:
    lines = output.splitlines()
    said = [line for line in lines if not _CHATTER.match(line)] or lines
    shown = first_few(said, _MOST_LINES, separator="\n", rest="\n...")
    if f"{module.file}:" in output or "ERROR: modpost:" in output:
        kernel = "the guest's Linux 6.12" if is_guest else f"Linux {platform.release()}"
        return InputError(f"{module.file} does not compile for {kernel}:\n{shown}")
    remedy = "Remove the guest kernel's folder, and run 'trainbed setup'." if is_guest else "Reinstall them."
    return MachineError(f"the headers in {headers} could not build {module.file.name}. {remedy}\n{shown}")
