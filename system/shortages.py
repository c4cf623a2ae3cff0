"""Finds out whether a failure came from a full disk or from lack of memory."""

import os
import tempfile
from pathlib import Path

from trainbed.core.errors import is_out_of_space

_TRIAL_BYTES = 1 << 16


def full_disk(*folders: Path) -> str | None:
    """In words. It tries to write, since free space says nothing of quotas or inodes."""
    for folder in folders:
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(_TRIAL_BYTES))
        except OSError as error:
            if is_out_of_space(error):
                return f"the disk that holds {folder} is full ({error.strerror}). Free some space, and run again"
    return None


def oom_kills() -> int:
    """How many processes the running kernel has killed for lack of memory."""
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counters.get("oom_kill", 0))
