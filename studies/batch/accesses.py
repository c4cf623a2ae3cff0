"""What a point's processes recorded that they used, and which of those things are its inputs."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainbed.core.redaction import Redactor, credentials_in
from trainbed.hostagent.probe import accesses as probe
from trainbed.model.plan import Plan
from trainbed.studies.batch.inputs import EXISTS, FILE, LISTING, PACKAGE, TESTBED, VARIABLES, Input
from trainbed.studies.batch.mirror import TMP, Mirror, is_within
from trainbed.studies.batch.point import own_folders
from trainbed.system.directories import cache_directories, state_directory
from trainbed.workloads.script import PrivateFolders

_NO_INPUTS = ("/proc", "/sys", "/etc", "/dev", "/tmp/.trainbed")
_INSTALLED = ("/usr", "/bin", "/sbin", "/lib", "/lib64", sys.prefix, sys.base_prefix)
# Libraries read these from C, or before a record can begin.
_READ_UNSEEN = ("GLOO_*", "TORCH_*", "OMP_*", "MKL_*", "PYTHONHASHSEED")
# These differ from one terminal or allocation to the next, or are set by Trainbed.
_SESSION = re.compile(
    r"_|(OLD)?PWD|PATH|SHLVL|TMPDIR|COLUMNS|LINES|DISPLAY|STY|\w*TERM(_\w+)?"
    r"|(SSH|TMUX|XDG_SESSION|SLURM|SUDO|VSCODE|PYTEST|TRAINBED)(_\w+)?"
)


@dataclass
class Accesses:
    read: set[Path] = field(default_factory=set)  # before the run itself wrote them, if it did
    written: set[Path] = field(default_factory=set)  # or it tried to
    listed: set[Path] = field(default_factory=set)
    checked: set[Path] = field(default_factory=set)  # for whether they exist
    packages: set[Path] = field(default_factory=set)  # installed ones, each a folder or a module
    variables: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)  # that ran, and keep no such record


def read_accesses(records: Iterable[Path]) -> Accesses:
    found = Accesses()
    paths = {probe.READ: found.read, probe.WRITE: found.written, probe.LIST: found.listed}
    paths |= {probe.CHECK: found.checked, probe.PACKAGE: found.packages}
    names = {probe.VARIABLE: found.variables, probe.PROGRAM: found.programs}
    lines = (line for record in records if record.exists() for line in record.read_bytes().splitlines())
    for line in lines:
        with suppress(ValueError):  # a process was killed in the middle of it
            kind, name = json.loads(line)
            if kind in names:
                names[kind].add(name)
                continue
            path = Path(name.removeprefix(str(PrivateFolders.ORIGINALS)) or "/")
            if kind != probe.READ or path not in found.written:
                paths[kind].add(path)
    return found


def inputs_of(
    plan: Plan, accesses: Accesses, mirror: Mirror | None, scratch: Sequence[Path]
) -> tuple[set[Input], set[Input]]:
    """Those that any machine can check, and those that belong to this one. `scratch` has the point's own folders."""
    ignored = {*map(Path, _NO_INPUTS), *own_folders(), *cache_directories(), state_directory(), *scratch}
    installed = {Path(folder) for folder in _INSTALLED}
    portable: set[Input] = set()
    machine = {(TESTBED, plan.clock), (VARIABLES, "PYTHONPATH")}
    machine |= {(PACKAGE, str(path)) for path in accesses.packages if path not in ignored}
    machine |= {(VARIABLES, name) for name in _variables(plan, accesses)}
    for kind, path in _files(accesses, mirror):
        if not is_within(path, ignored):
            (machine if is_within(path, installed) else portable).add((kind, str(path)))
    return portable, machine


def without_credentials(inputs: Iterable[Input], redactor: Redactor) -> Iterator[Input]:
    """A script may have tried one, or a URL that has one, as a path. A name that exists on disk is no secret."""
    for kind, name in inputs:
        path = Path(name)
        absent = "/".join(place.name for place in (*reversed(path.parents), path) if not os.path.exists(place))
        if redactor(absent) == absent:
            yield kind, name


def _files(accesses: Accesses, mirror: Mirror | None) -> Iterator[tuple[str, Path]]:
    read = accesses.read | (mirror.files_read() - accesses.written if mirror else set())
    written = accesses.written | (mirror.files_written() if mirror else set())
    for kind, paths in ((FILE, read), (EXISTS, accesses.checked - read), (LISTING, accesses.listed - {TMP})):
        for path in paths:
            if not mirror or not _is_output(path, mirror, written):
                yield kind, path


def _is_output(path: Path, mirror: Mirror, written: set[Path]) -> bool:
    """Whether the run made it, and saw no file of the user's in its place."""
    is_private = is_within(path, mirror.private.folders)
    return path in written and is_private and (is_within(path, mirror.left_out) or not os.path.exists(path))


def _variables(plan: Plan, accesses: Accesses) -> Iterator[str]:
    if not plan.scripts:
        return
    yield from _READ_UNSEEN
    for name in accesses.variables:
        is_credential = any(credentials_in({name: os.environ.get(name, "")}))
        if not _SESSION.fullmatch(name) and not is_credential:
            yield name
