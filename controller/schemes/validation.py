"""Refuses a scheme that would not do what it seems to. With a misspelt hook it would be measured as plain CUBIC."""

import difflib
from collections.abc import Iterator, Sequence

from trainbed.core.errors import suggest
from trainbed.core.scheme import MAX_QUEUES, MAX_WEIGHT, Half, HostHalf, Queue, Scheme

_HOOKS = [name for name in vars(Half) if not name.startswith("_")]
_SETTINGS = [*Scheme.__annotations__, "Parameters", "parameters", "order_gradients"]


def problems(scheme: Scheme) -> Iterator[str]:
    yield from _misspellings(dir(scheme), _HOOKS + _SETTINGS)
    half = scheme.host_half
    if half is not None:
        if not isinstance(half, type) or not issubclass(half, HostHalf) or half is not type(scheme).host_half:
            yield f"has {half!r} as its `host_half`. Set it in the class's body, to a subclass of HostHalf."
        yield from _misspellings(dir(half), _HOOKS)
    if not isinstance(scheme.queues, Sequence) or not 1 <= len(scheme.queues) <= MAX_QUEUES:
        yield f"has {scheme.queues!r} as its `queues`. Use a list of 1 to {MAX_QUEUES}."
    for queue in scheme.queues:
        if not isinstance(queue, Queue) or queue.level not in range(MAX_QUEUES):
            yield f"has the queue {queue!r}. Use Queue, with a level from 0 to 7."
        if not isinstance(queue.weight, int) or not 1 <= queue.weight <= MAX_WEIGHT:
            yield f"has the queue {queue!r}. Use a whole weight from 1 to {MAX_WEIGHT}."
    if "parameters" in vars(type(scheme)):
        yield "sets `parameters` itself. Declare them in a nested `class Parameters`."
    if scheme.congestion_control == "dctcp" and not scheme.ecn:
        yield "uses DCTCP without ECN, which is Reno. Set `ecn = True`."


def _misspellings(names: list[str], known: list[str]) -> Iterator[str]:
    for name in names:
        if name in known or name.startswith("_"):
            continue
        if name.startswith("on_") or difflib.get_close_matches(name.lower(), known, cutoff=0.9):
            yield f"has `{name}`, which Trainbed never uses. {suggest(name, known)} Or start the name with _."
