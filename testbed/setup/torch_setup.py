"""Installs torch if it is absent, and compiles what the guest imports. It runs as a process beside the rest of set-up.

PyPI's build of torch brings gigabytes of CUDA, which gloo does not use, so that one comes only on request.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainbed.core.errors import MachineError
from trainbed.core.progress import Progress, no_progress
from trainbed.core.torch_versions import CPU_INDEX, PREFERRED, installed_version
from trainbed.system.commands import describe_exit, tethered
from trainbed.testbed.guest.bytecode import compile_for_guest

CUDA_VARIABLE = "TRAINBED_CUDA"
_PIP_INSTALL = (sys.executable, "-m", "pip", "install")
_QUIETLY = ("--quiet", "--disable-pip-version-check", "--no-input", "--no-compile")


def pip_commands() -> list[list[str]]:
    """To be tried in turn, until one succeeds. There is none if the torch that is wanted is installed."""
    installed = installed_version()
    if os.environ.get(CUDA_VARIABLE) and (not installed or installed.endswith("+cpu")):
        release = installed.removesuffix("+cpu") if installed else PREFERRED.partition("==")[2]
        return [[*_PIP_INSTALL, f"torch==={release}"]]  # with two signs, a CPU build would match
    if installed:
        return []
    # No CUDA build has this version, whatever index pip is set to ask. A site's own mirror comes first.
    cpu_build = [*_PIP_INSTALL, f"{PREFERRED}+cpu"]
    return [cpu_build, [*cpu_build, "--index-url", CPU_INDEX]]


@contextmanager
def torch_in_background() -> Iterator[Callable[[Progress], None]]:
    """Gives a function that waits for the work to end, and raises if it failed."""
    phase = "Installing torch" if pip_commands() else "Compiling the libraries"
    command = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryFile("w+", errors="replace") as errors, tethered(command, stderr=errors) as process:

        def wait(progress: Progress) -> None:
            if process.poll() is None:
                progress(phase, None)
            if code := process.wait():
                errors.seek(0)
                raise MachineError(errors.read().strip() or f"installing torch {describe_exit(code)}. Try again.")

        yield wait


def install_torch() -> None:
    commands = pip_commands()
    for command in commands:
        done = subprocess.run([*command, *_QUIETLY], capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return
    if commands:
        last_words = "".join(f"\n  {line[:300]}" for line in done.stderr.strip().splitlines()[-3:])
        remedy = "Put that right, and run this again."
        if not os.environ.get(CUDA_VARIABLE):
            remedy += f" Or set {CUDA_VARIABLE}=1 to take PyPI's build, which with CUDA needs about 6 GB of disk."
        raise MachineError(f"cannot install torch. `{shlex.join(commands[-1])}` said:{last_words}\n{remedy}")


if __name__ == "__main__":
    try:
        install_torch()
    except MachineError as error:
        sys.exit(str(error))
    compile_for_guest(no_progress)
