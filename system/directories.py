"""Where Trainbed keeps its cache and the state of live runs."""

import os
import stat
from pathlib import Path

from trainbed.core.errors import MachineError

_SYSTEM_CACHE = Path("/var/cache/trainbed")


def cache_directories() -> list[Path]:
    """Caches to look in, the one to write to first. What root builds serves every user, never the reverse."""
    if chosen := os.environ.get("TRAINBED_CACHE"):
        return [Path(chosen).absolute()]
    if os.geteuid() == 0:
        return [_SYSTEM_CACHE]
    return [Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainbed", _SYSTEM_CACHE]


def state_directory() -> Path:
    """A folder of this user's alone, for the state of live runs."""
    user = os.geteuid()
    path = Path("/run/trainbed" if user == 0 else f"/tmp/trainbed-{user}")
    try:
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
    except OSError as error:
        raise MachineError(f"cannot create {path} for the run's state: {error.strerror}.") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != user or status.st_mode & 0o077:
        raise MachineError(f"{path} is not a private folder of yours. Remove it, and run again.")
    return path
