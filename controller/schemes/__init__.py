"""The built-in schemes, and loading a scheme by its reference."""

import sys
import traceback
import types
from functools import cache
from pathlib import Path

from trainbed.controller.schemes.baselines import Bbr, Cubic, Dctcp, Priority, Reno
from trainbed.controller.schemes.validation import problems
from trainbed.core.errors import InputError, suggest
from trainbed.core.scheme import Cluster, Scheme

BUILT_IN: dict[str, type[Scheme]] = {"cubic": Cubic, "reno": Reno, "bbr": Bbr, "dctcp": Dctcp, "priority": Priority}


def split_reference(reference: str) -> tuple[Path, str] | None:
    """The file and class of `FILE.py:Class`; None for a plain name."""
    file, _, name = reference.rpartition(":")
    return (Path(file), name) if file else None


def load_scheme(reference: str, cluster: Cluster) -> Scheme:
    kind = scheme_class(reference)
    try:
        scheme = kind(cluster)
    except Exception:
        raise InputError(f"the scheme raised:\n{traceback.format_exc().rstrip()}") from None
    for problem in problems(scheme):
        raise InputError(f"{kind.__name__} {problem}")
    return scheme


def scheme_class(reference: str) -> type[Scheme]:
    parts = split_reference(reference)
    if parts is None:
        if reference.lower() in BUILT_IN:
            return BUILT_IN[reference.lower()]
        remedy = "Add the class, as in 'mine.py:Mine'." if reference.endswith(".py") else suggest(reference, BUILT_IN)
        raise InputError(f"unknown scheme '{reference}'. {remedy}")
    file, name = parts
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Paths are relative to the experiment file.") from None
    found = {
        key: value
        for key, value in vars(_execute(file, source)).items()
        if isinstance(value, type) and issubclass(value, Scheme) and value is not Scheme
    }
    if name not in found:
        remedy = suggest(name, found) if found else "Derive a class from trainbed.Scheme."
        raise InputError(f"{file} has no scheme called '{name}'. {remedy}")
    return found[name]


@cache
def _execute(file: Path, source: bytes) -> types.ModuleType:
    module = sys.modules["trainbed_user_scheme"] = types.ModuleType("trainbed_user_scheme")
    module.__file__ = str(file)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception:
        raise InputError(f"{file} could not be loaded:\n{traceback.format_exc().rstrip()}") from None
    return module
