"""The list of built-in schemes, and the loading of a scheme by its name or as FILE.py:Class.

To add a built-in scheme, write its class in a new module of this folder, and give it a line in BUILT_IN.
"""

import importlib
import traceback
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from trainbed.controller.schemes.validation import problems
from trainbed.core.errors import InputError, suggest
from trainbed.core.scheme import Cluster, Scheme, make_half, scheme_raised
from trainbed.core.user_code import error_in_file, find_subclass, run_source
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import rate_rules

ENTRY_POINTS = "trainbed.schemes"
# Each is MODULE:Class inside this folder, so that a run imports only its own scheme.
BUILT_IN = {
    "cubic": "baselines:Cubic",
    "reno": "baselines:Reno",
    "bbr": "baselines:Bbr",
    "dctcp": "baselines:Dctcp",
    "priority": "baselines:Priority",
    "gsched": "gsched.scheme:Gsched",
    "gsched-priority": "gsched.scheme:GschedPriority",
    "gsched-flow": "gsched.scheme:GschedFlow",
    "pias": "pias:Pias",
    "aalo": "aalo:Aalo",
    "crux": "crux.scheme:Crux",
    "mltcp": "mltcp:Mltcp",
    "cassini": "cassini.scheme:Cassini",
    "hedera": "hedera:Hedera",
    "bytescheduler": "bytescheduler:ByteScheduler",
    "ideal": "gsched.scheme:Ideal",
    "dgtp": "dgtp.planners:Dgtp",
    "distdgl": "dgtp.planners:DistDgl",
    "random": "dgtp.planners:Random",
    "coflow": "dgtp.planners:Coflow",
    "lrtf": "dgtp.planners:Lrtf",
}
GNN_PLANNERS = [name for name, place in BUILT_IN.items() if place.startswith("dgtp.planners:")]  # they need a gnn job


def split_reference(reference: str) -> tuple[Path, str] | None:
    """The file and class of `FILE.py:Class`; None for a plain name."""
    file, _, name = reference.rpartition(":")
    return (Path(file), name) if file else None


def installed_schemes() -> dict[str, metadata.EntryPoint]:
    """Those of other packages. A built-in name cannot be taken over."""
    found = {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINTS)}
    return {name: entry for name, entry in found.items() if name not in BUILT_IN}


def scheme_class(reference: str) -> type[Scheme]:
    """Built in, installed by another package, or in a user's file."""
    parts = split_reference(reference)
    if parts is None:
        name = reference.lower()
        return _built_in(name) if name in BUILT_IN else _installed(name)
    file, name = parts
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Paths are relative to the experiment file.") from None
    return find_subclass(_execute(file, source), Scheme, name, file)


def make_scheme(kind: type[Scheme], parameters: Mapping[str, object], cluster: Cluster) -> Scheme:
    """An instance, refused if it would not do what it seems to."""
    try:
        scheme = make_half(kind, kind, parameters, cluster)
    except InputError:
        raise
    except Exception:
        raise InputError(scheme_raised()) from None
    if problem := next(problems(scheme), None):
        raise InputError(f"{kind.__name__} {problem}")
    return scheme


def running_class(plan: Plan, scheme: type[Scheme] | None = None) -> type[Scheme]:
    """What runs for a plan: its scheme, or this one, together with the rate rules of its GNN jobs."""
    scheme = scheme or scheme_class(plan.scheme.reference)
    rules = rate_rules(plan.jobs)
    if not rules:
        return scheme
    from trainbed.controller.schemes.dgtp.flow_rates import with_rules  # every import costs a guest's start

    return with_rules(scheme, rules)


def _built_in(name: str) -> type[Scheme]:
    module, _, attribute = BUILT_IN[name].partition(":")
    kind: type[Scheme] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return kind


def _installed(name: str) -> type[Scheme]:
    installed = installed_schemes()
    if name not in installed:
        if name.endswith(".py"):
            raise InputError(f"unknown scheme '{name}'. Add the class, as in 'mine.py:Mine'.")
        raise InputError(f"unknown scheme '{name}'. {suggest(name, [*BUILT_IN, *installed])}")
    try:
        kind = installed[name].load()
    except Exception:
        raise InputError(f"the installed scheme '{name}' raised:\n{traceback.format_exc().rstrip()}") from None
    if not isinstance(kind, type) or not issubclass(kind, Scheme):
        raise InputError(f"the entry point '{name}' is {installed[name].value}. Point it at a subclass of Scheme.")
    return kind


@cache
def _execute(file: Path, source: bytes) -> dict[str, Any]:
    try:
        return run_source(source, file, "scheme")
    except Exception as error:
        raise error_in_file(file, "could not be loaded:", error) from None
