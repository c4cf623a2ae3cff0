"""The record of all that a point's run read, by which a resumed batch knows whether its result still holds."""

import hashlib
import json
import os
import platform
import stat
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from trainbed.studies.batch.point import Point
from trainbed.studies.batch.store import is_store
from trainbed.system.commands import find_program
from trainbed.system.whole_writes import write_json
from trainbed.testbed.guest.kernel import find_kernel, preload_beside

INPUTS = "inputs.json"
FILE, EXISTS, LISTING, PACKAGE, VARIABLES, TESTBED = "file", "exists", "listing", "package", "variables", "testbed"
_LARGEST_HASHED = 100_000_000  # a larger file is known by its size and time
_MISSING, _UNSTEADY = "missing", "changed during the run"

Input = tuple[str, str]  # its kind, and its path or name


def write_inputs(
    folder: Path,
    portable: Iterable[Input],
    machine: Iterable[Input],
    began_ns: int,
    scheme_folder: str | None,
    programs: Iterable[str] = (),
) -> None:
    """`machine` has those that mean something only on the machine that ran the point. `programs` read unseen."""

    def states(inputs: Iterable[Input]) -> dict[str, dict[str, str]]:
        by_kind: dict[str, dict[str, str]] = {}
        for kind, name in sorted(inputs):
            is_unsteady = kind == FILE and os.path.exists(name) and os.stat(name).st_ctime_ns > began_ns
            by_kind.setdefault(kind, {})[name] = _UNSTEADY if is_unsteady else _state(kind, name)
        return by_kind

    record = {"scheme_folder": scheme_folder, "files": states(portable), "machine": states(machine)}
    write_json(folder / INPUTS, record | {"programs": sorted(programs)})


def unfollowed_programs(folder: Path) -> list[str]:
    """Those that the point ran, and whose inputs are not in its record."""
    return list((_read_record(folder) or {}).get("programs", ()))


def mark_as_from_worker(folder: Path) -> None:
    """A worker's variables are its own, and a sweep cannot see them."""
    record = _read_record(folder)
    if record:
        record["machine"].pop(VARIABLES, None)
        write_json(folder / INPUTS, record | {"worker": platform.node()})


class InputCheck:
    """It looks at each input once, however many points have read it."""

    def __init__(self) -> None:
        self._state = cache(_state)

    def has_changed(self, point: Point, folder: Path) -> bool:
        """True too if there is no record, or only a partial one."""
        record = _read_record(folder)
        if not record or record.get("programs") or record["scheme_folder"] not in (None, point.scheme_folder):
            return True
        ran_here = record.get("worker", platform.node()) == platform.node()
        return self._differs(record["files"]) or (ran_here and self._differs(record["machine"]))

    def _differs(self, states: Mapping[str, Mapping[str, str]]) -> bool:
        return any(self._state(kind, name) != state for kind in states for name, state in states[kind].items())


def _read_record(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / INPUTS).read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and {"scheme_folder", "files", "machine"} <= set(record) else None


def _state(kind: str, name: str) -> str:
    try:
        return _STATES[kind](name)
    except (OSError, KeyError, ValueError):
        return _MISSING


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _file(name: str) -> str:
    status = os.stat(name)
    if not stat.S_ISREG(status.st_mode):
        return "not a file"
    if status.st_size > _LARGEST_HASHED:
        return _digest((status.st_size, status.st_mtime_ns))
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _listing(name: str) -> str:
    paths = (path for path in Path(name).iterdir() if path.name != "__pycache__")
    return _digest(sorted(path.name for path in paths if not is_store(path)))


def _package(name: str) -> str:
    """By its files' sizes and times, since torch alone is too large to read for each point."""
    if not os.path.isdir(name):
        return _file(name)
    files = []
    for folder, inner, names in os.walk(name):
        inner[:] = set(inner) - {"__pycache__"}
        for path in (os.path.join(folder, file) for file in names):
            status = os.lstat(path)
            files.append((path, status.st_size, status.st_mtime_ns))
    return _digest(sorted(files))


def _variables(pattern: str) -> str:
    """One name, or all that begin as a name with a star does."""
    if pattern.endswith("*"):
        return _digest(sorted(item for item in os.environ.items() if item[0].startswith(pattern[:-1])))
    return _digest(os.environ[pattern])


def _testbed(clock: str) -> str:
    programs = [_file(find_program(name) or "") for name in ("ovs-vswitchd", "ovsdb-server")]
    if clock == "real":
        return _digest((programs, platform.release(), platform.version()))
    kernel = find_kernel()
    return _digest((programs, _file(str(kernel)), _file(str(preload_beside(kernel))))) if kernel else _MISSING


_STATES: dict[str, Callable[[str], str]] = {
    FILE: _file,
    EXISTS: lambda name: "present" if os.path.exists(name) else _MISSING,
    LISTING: _listing,
    PACKAGE: _package,
    VARIABLES: _variables,
    TESTBED: _testbed,
}
