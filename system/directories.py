"""Where Trainbed keeps its cache, the state of live runs, and temporary files."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.system.ownership import third_party_hold

_SYSTEM_CACHE = Path("/var/cache/trainbed")


def cache_directories() -> list[Path]:
    """Caches to look in, the one to write to first. What root builds serves every user, never the reverse."""
    chosen = os.environ.get("TRAINBED_CACHE")
    if os.geteuid() == 0:
        cache = Path(chosen).absolute() if chosen else _SYSTEM_CACHE
        require_safe_for_root(cache)
        if chosen:  # at once, or in a folder like /tmp another user could make it first
            with suppress(OSError):
                cache.mkdir(mode=0o755, parents=True)
        return [require_safe_for_root(cache)]
    if chosen:
        return [Path(chosen).absolute()]
    return [Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainbed", _SYSTEM_CACHE]


def store_in_cache(content: bytes, path: Path) -> None:
    """By renaming, since other runs may be reading or writing the same entry. Under sudo it stays root's."""
    for parent in path.parent.parent, path.parent:  # the cache, and its folder for such entries
        parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(Path(folder, path.name), "wb") as draft:
            draft.write(content)
            draft.flush()
            os.fchmod(draft.fileno(), 0o644)
            os.fsync(draft.fileno())
        os.replace(draft.name, path)


def require_safe_for_root(cached: Path) -> Path:
    """Root runs what the cache holds."""
    hold = third_party_hold(cached) if os.geteuid() == 0 else None
    if hold:
        raise MachineError(
            f"as root, Trainbed will not use {cached}, because {hold}. Correct that with chown or chmod, or set "
            "TRAINBED_CACHE to another folder."
        )
    return cached


def temporary_directory() -> Path:
    """Where to make temporary files. Root does not follow a TMPDIR that a third user controls."""
    chosen = Path(tempfile.gettempdir())
    return Path("/tmp") if os.geteuid() == 0 and third_party_hold(chosen / "trainbed-") else chosen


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
