"""Finds the program that a user's command names, and the Python that it should run in."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from trainbed.core.credentials import mask
from trainbed.core.errors import InputError
from trainbed.core.redaction import credentials_in
from trainbed.core.secret_references import HANDED_OVER, Concealer, from_environment, references, reveal
from trainbed.core.torch_versions import installed_version
from trainbed.system.python_variables import START_VARIABLES, start_variables
from trainbed.system.sudo import sudo_user
from trainbed.workloads.script import Command

_PYTHON = re.compile(r"python[\d.]*")
_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "mpirun", "deepspeed", "accelerate")
_ASK = """
import importlib.util, sys
print(sys.executable)
print(getattr(importlib.util.find_spec("torch"), "origin", None) or "")
"""
_MOST_SOURCES, _LONGEST_SOURCE = 2000, 4_000_000


def find_command(words: Sequence[str], folder: Path, variables: Mapping[str, str]) -> tuple[Command, list[str]]:
    """And notes on any choice made. A relative path is relative to `folder`, where the command will run."""
    taken = _referenced_credentials(words, variables)
    words = [reveal(word, taken) for word in words]
    variables = {name: reveal(value, taken) for name, value in variables.items()}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(HANDED_OVER)}
    environment = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", **inherited, **start_variables(), **variables}
    if words[0].endswith(".py") and not os.access(folder / words[0], os.X_OK):
        words = ["python", *words]
    name, arguments = Path(words[0]).name, words[1:]
    launcher = next((word for word in (name, *arguments[:2]) if word in _LAUNCHERS), None)
    if launcher:
        raise InputError(f"Trainbed starts the ranks in place of {launcher}. Give only one's command: python train.py.")
    program = shutil.which(folder / words[0] if os.sep in words[0] else words[0], path=environment.get("PATH"))
    notes: list[str] = []
    preload: tuple[str, ...] = ()
    torch_version = None
    is_python = bool(_PYTHON.fullmatch(name))
    if is_python:
        source = _source(arguments, folder)
        paths = tuple((key, environment[key]) for key in ("PYTHONPATH", *START_VARIABLES) if key in environment)
        program, torch_home = _ask(str(program), folder, paths) if program else (None, None)
        if torch_home:
            torch_version = installed_version([torch_home])
        elif words[0] in ("python", "python3") and program != sys.executable:
            found = f"{program}, which has no torch" if program else "not on PATH"
            notes.append(f"'{words[0]}' is {found}, so Trainbed's own runs the script: {sys.executable}.")
            program, torch_version = sys.executable, installed_version()
        preload = _worth_sharing(source)
    if not program:
        missing = f"there is no program '{mask(words[0])}' on PATH or in {folder}"
        raise InputError(f"{missing}. Correct it, or give its full path.")
    user = sudo_user()
    identity = (user.uid, user.gid, *user.groups()) if user else ()
    concealer = Concealer()
    concealer.command(words)
    credentials = (*taken.values(), *concealer.values.values(), *credentials_in(environment))
    words = (str(program), *arguments)
    return Command(words, folder, environment, is_python, identity, preload, credentials, torch_version), notes


def _referenced_credentials(words: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    names = references(words, variables)
    values = from_environment(names)
    missing = [name for name in names if name not in values]
    if missing:
        raise InputError(
            f"it takes credentials from the environment, which lacks {', '.join(missing)}. "
            f"Set what is missing, as in: export {missing[0]}=..."
        )
    return values


def _source(arguments: Sequence[str], folder: Path) -> str | None:
    """Of the script that Python's arguments name, or None for a module."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            if not (folder / word).exists():
                raise InputError(f"there is no script '{mask(word)}' in {folder}. Correct its path.")
            return _read(folder / word).decode(errors="replace") if (folder / word).is_file() else None
        flags = re.match(r"-([^-cmWX]*)([cmWX]?)(.*)", word)
        assert flags
        blinding = re.search("[IES]", flags[1])
        if blinding:
            raise InputError(f"Python's -{blinding[0]} would hide the script's transfers from Trainbed. Remove it.")
        value = flags[3] or (next(words, "") if flags[2] else "")
        if flags[2] in ("c", "m"):
            return value if flags[2] == "c" else None
    raise InputError("it names no script. Write it as in [python, train.py].")


def _worth_sharing(source: str | None) -> tuple[str, ...]:
    if source is not None and not re.search(r"torch|lightning|transformers", source):
        return ()
    parts = sorted(set(re.findall(r"torch\.distributed\.(?:pipelining|fsdp|tensor)", source or "")))
    if source is None or re.search("optim|Parallel", source):
        parts.insert(0, "torch._dynamo")  # any optimiser imports it, which takes as long as torch itself
    return "torch", *parts


@cache
def _ask(python: str, folder: Path, paths: tuple[tuple[str, str], ...]) -> tuple[str, str | None]:
    """Its real path, since a version manager's stand-in is slow in the guest, and the folder that holds its torch."""
    environment = os.environ | dict(paths)
    try:
        done = subprocess.run([python, "-c", _ASK], cwd=folder, env=environment, capture_output=True, timeout=60)
        executable, torch_file = os.fsdecode(done.stdout).splitlines()[-2:]
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return python, None
    return executable, str((folder / torch_file).parents[1]) if torch_file else None


def fingerprint(command: Command) -> str:
    """Of the files that the command names, and the Python beside them."""
    named = [command.folder / part for word in command.words[1:] for part in (word, word.partition("=")[2])]
    files = {path for path in named if os.path.isfile(path)}
    for folder in sorted({command.folder, *(path.parent for path in files if path.suffix == ".py")}):
        packages = (path.parent.rglob("*.py") for path in folder.glob("*/__init__.py"))
        for found in (folder.glob("*.py"), folder.glob("*/*.py"), *packages):
            files.update(islice(found, _MOST_SOURCES))
    digest = hashlib.sha256(os.fsencode(command.words[0]))
    for path in sorted(files):
        digest.update(hashlib.sha256(_read(path)).digest())
    return digest.hexdigest()[:16]


def _read(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_LONGEST_SOURCE)
    except OSError:
        return b""
