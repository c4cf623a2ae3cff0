"""A real memory cgroup below the test's own."""

import os
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def limited_to(limit):
    """A command prefix. The limit is on the parent of the command's group, as with a step of a Slurm job."""
    own = re.search(r"^\d+:memory:/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not own or not os.access(parent := Path("/sys/fs/cgroup/memory", own[1]), os.W_OK):
        pytest.skip("this user cannot make a version 1 memory cgroup")
    step = parent / f"trainbed-test-{os.getpid()}" / "step"
    step.mkdir(parents=True)
    try:
        (step.parent / "memory.limit_in_bytes").write_text(str(limit))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(step / "cgroup.procs")]
    finally:
        deadline = time.monotonic() + 30
        while (step / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        step.rmdir()
        step.parent.rmdir()
