"""What tells one Trainbed from another, for when results may be reused or mixed."""

import hashlib
import importlib
import inspect
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from trainbed.controller.schemes import BUILT_IN, scheme_class, split_reference
from trainbed.core.torch_versions import installed_version
from trainbed.testbed.guest.kernel import recipe_id

# In a checkout the code changes while the version stands still. These folders decide what a run measures.
_MEASURING = (
    *("testbed", "controller", "hostagent", "schedulers", "model", "topologies", "workloads", "system", "core"),
    *("experiment", "report.folder"),
)
_LIBRARIES = ("numpy", "mininet", "os-ken", "pyroute2")


@cache
def trainbed_identity() -> str:
    code = hashlib.sha256()
    for package in _MEASURING:
        folder = _folder_of(f"trainbed.{package}")
        for path in sorted([*folder.rglob("[!.]*.py"), *folder.rglob("[!.]*.c")]):
            code.update(path.read_bytes())
    parts = [f"code {code.hexdigest()[:12]}", f"guest {recipe_id()}"]
    parts += [f"Python {sys.version_info.major}.{sys.version_info.minor}"]
    parts += [f"torch {installed_version() or 'absent'}"]
    parts += [f"{library} {metadata.version(library)}" for library in _LIBRARIES]
    return f"{metadata.version('trainbed')} ({', '.join(parts)})"


def own_folders() -> list[Path]:
    """Of Trainbed's code. Its identity covers all of that which bears on a measurement."""
    packages = [f"trainbed.{package}" for package in ("studies", "report", *_MEASURING)]
    return [_folder_of(name) for name in ("trainbed", *packages)]


def _folder_of(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0])


def installed_scheme_identity(reference: str) -> bytes:
    """Of a scheme from another package: the files that define its halves and their bases."""
    if reference in BUILT_IN or split_reference(reference):
        return b""
    kind = scheme_class(reference)
    classes = (*kind.__mro__, *(kind.host_half.__mro__ if kind.host_half else ()))
    return b"".join(Path(inspect.getfile(item)).read_bytes() for item in classes if item.__module__ != "builtins")
