"""What a point's processes recorded that they used."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainbed.hostagent.probe.accesses import CHECK, LIST, PACKAGE, PROGRAM, READ, VARIABLE, WRITE
from trainbed.workloads.script import PrivateFolders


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
    paths = {READ: found.read, WRITE: found.written, LIST: found.listed, CHECK: found.checked, PACKAGE: found.packages}
    names = {VARIABLE: found.variables, PROGRAM: found.programs}
    lines = (line for record in records if record.exists() for line in record.read_bytes().splitlines())
    for line in lines:
        with suppress(ValueError):  # a process was killed in the middle of it
            kind, name = json.loads(line)
            if kind in names:
                names[kind].add(name)
                continue
            path = Path(name.removeprefix(str(PrivateFolders.ORIGINALS)) or "/")
            if kind != READ or path not in found.written:
                paths[kind].add(path)
    return found
