"""Running other programs."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from trainbed.core.errors import RunError

# Fixed, so that a run does not depend on the caller's PATH, which often lacks sbin.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_program(name: str) -> str | None:
    return shutil.which(name, path=SYSTEM_PATH)


def run_command(arguments: Sequence[str], timeout_s: float = 300) -> str:
    """Standard output of a command; any failure raises with the command and what it said."""
    shown = " ".join(arguments)[:200]
    try:
        done = subprocess.run(
            arguments, executable=find_program(arguments[0]), capture_output=True, text=True, timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"'{shown}' did not run: {error}") from None
    if done.returncode:
        raise RunError(f"'{shown}' failed: {done.stderr.strip() or describe_exit(done.returncode)}")
    return done.stdout


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


@contextmanager
def tethered(
    arguments: Sequence[str], *, last_signal: str = "KILL", **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program in a session of its own that ends with this block, or with this process if that is killed."""
    # The signal never comes if this process is killed before it is asked for.
    unless_orphaned = ["/bin/sh", "-c", f'[ $PPID = {os.getpid()} ] && exec "$@"', "trainbed"]
    command = [find_program("setpriv") or "setpriv", "--pdeathsig", last_signal, *unless_orphaned, *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            # Even if it has ended, for what it started. A group's number is not given out while it has members.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def tethered_build(arguments: Sequence[str], **options: Any) -> AbstractContextManager["subprocess.Popen[bytes]"]:
    """The same with its output in a pipe, for a program such as make, whose children would outlive it."""
    keeper = ["/bin/sh", "-c", 'trap "kill -KILL 0" TERM; "$@" & wait $!', "trainbed", *arguments]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return tethered(keeper, last_signal="TERM", umask=0o022, **output, **options)
