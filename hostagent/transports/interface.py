"""What the interpreter needs from a way of moving data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from trainbed.workloads.program import Step


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Operation:
    """A posted transfer. Both parts run on a waiter thread, so that a rank computes meanwhile."""

    wait: Callable[[], object]
    check: Callable[[], None] = _nothing  # raises if wrong values arrived


class Transport(Protocol):
    def post(self, step: Step, index: int, iteration: int) -> Operation:
        """Begin the step, which is at this index of the rank's program."""
