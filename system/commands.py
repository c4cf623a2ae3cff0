"""Running other programs."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from trainbed.core.errors import RunError
from trainbed.system.python_variables import LIBRARY_PATH

# Fixed, so that a run does not depend on the caller's PATH, which often lacks sbin.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Waits for the end of its input, then kills its process group. Until then, that group's number cannot be reused.
_KEEPER = "trap '' TERM HUP INT; read -r _; kill -KILL 0"


def find_program(name: str) -> str | None:
    return shutil.which(name, path=SYSTEM_PATH)


def run_command(arguments: Sequence[str], timeout_s: float = 300) -> str:
    """Standard output of one of the system's programs; any failure raises with the command and what it said."""
    shown = " ".join(arguments)[:200]
    program = find_program(arguments[0])
    environment = {name: value for name, value in os.environ.items() if name != LIBRARY_PATH}  # that is for Python
    try:
        done = subprocess.run(
            arguments, executable=program, env=environment, capture_output=True, text=True, timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"'{shown}' did not run: {error}") from None
    if done.returncode:
        raise RunError(f"'{shown}' failed: {done.stderr.strip() or describe_exit(done.returncode)}")
    return done.stdout


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


@contextmanager
def tethered(arguments: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program in a session of its own. It and its children end with this block, or with this process.

    Its `stdin` is the keeper's, so `communicate`, which closes that, would end it too.
    """
    script = f'exec 3<&0 </dev/null; ({{ {_KEEPER}; }} <&3 >/dev/null 2>&1 &); exec "$@" 3<&-'
    command = [find_program("setpriv") or "setpriv", "--pdeathsig", "KILL", "/bin/sh", "-c", script, "sh", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def tethered_group() -> Iterator[int]:
    """A process group for children to join. They end with this block, or with this process."""
    with subprocess.Popen(["/bin/sh", "-c", _KEEPER], stdin=subprocess.PIPE, process_group=0) as keeper:
        try:
            yield keeper.pid
        finally:
            os.killpg(keeper.pid, signal.SIGKILL)
