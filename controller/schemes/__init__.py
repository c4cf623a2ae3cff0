"""The built-in schemes, and loading a scheme by its reference."""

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
from trainbed.core.user_code import blamed_on, find_subclass, run_source
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import rate_rules

ENTRY_POINTS = "trainbed.schemes"
# By module and class, so that a run imports only its own.
GNN_PLANNERS = {
    "dgtp": "dgtp.planners:Dgtp",
    "distdgl": "dgtp.planners:DistDgl",
    "random": "dgtp.planners:Random",
    "coflow": "dgtp.planners:Coflow",
    "lrtf": "dgtp.planners:Lrtf",
}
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
    "ideal": "gsched.ideal:Ideal",
    **GNN_PLANNERS,
}


def split_reference(reference: str) -> tuple[Path, str] | None:
    """The file and class of `FILE.py:Class`; None for a plain name."""
    file, _, name = reference.rpartition(":")
    return (Path(file), name) if file else None


def installed_schemes() -> dict[str, metadata.EntryPoint]:
    """Those of other packages. A built-in name cannot be taken over."""
    found = {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINTS)}
    return {name: entry for name, entry in found.items() if name not in BUILT_IN}


def make_scheme(kind: type[Scheme], parameters: Mapping[str, object], cluster: Cluster) -> Scheme:
    try:
        scheme = make_half(kind, kind, parameters, cluster)
    except InputError:
        raise
    except Exception:
        raise InputError(scheme_raised()) from None
    for problem in problems(scheme):
        raise InputError(f"{kind.__name__} {problem}")
    return scheme


def scheme_class(reference: str) -> type[Scheme]:
    parts = split_reference(reference)
    if parts is None:
        return _named(reference.lower())
    file, name = parts
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Paths are relative to the experiment file.") from None
    return find_subclass(_execute(file, source), Scheme, name, file)


def running_class(plan: Plan, scheme: type[Scheme] | None = None) -> type[Scheme]:
    """What runs for a plan: its scheme, or this one, together with the rate rules of its GNN jobs."""
    scheme = scheme or scheme_class(plan.scheme.reference)
    if not (rules := rate_rules(plan.jobs)):
        return scheme
    from trainbed.controller.schemes.dgtp.flow_rates import with_rules  # every import costs a guest's start

    return with_rules(scheme, rules)


def _named(name: str) -> type[Scheme]:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        kind: type[Scheme] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return kind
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
        raise blamed_on(file, "could not be loaded:", error) from None
