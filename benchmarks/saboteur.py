"""Kills one part of a run from inside, where a guest's processes can be reached. It sees those of that run alone."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

SUPERVISOR = "supervisor"
_POLL_S = 0.02


def lie_in_wait(victim: str, cue: str, delay_s: float) -> None:
    """For sitecustomize. `cue` is the title of a process that must have started, or the path of steps.csv."""
    if "trainbed.testbed.supervision.inside" not in sys.orig_argv or os.fork():
        return
    supervisor = os.getppid()
    while not (has_iterations(Path(cue)) if os.path.isabs(cue) else _find(cue)):
        time.sleep(_POLL_S)
    time.sleep(delay_s)
    os.kill(supervisor if victim == SUPERVISOR else _find(victim)[0], signal.SIGKILL)
    os._exit(0)


def has_iterations(steps: Path) -> bool:
    """By rank 1, since a sender's run ahead."""
    return steps.exists() and b"a,1,h1,3,iteration," in steps.read_bytes()


def _find(title: str) -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/comm") as file:
            if file.read().strip() == title:
                found.append(int(name))
    return found
