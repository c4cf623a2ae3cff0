"""Which of the waiting points may start now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trainbed.studies.batch.point import Point


@dataclass(frozen=True)
class Capacity:
    slots: float
    memory: float


def admit(waiting: Iterable[Point], running: Sequence[Point], capacity: Capacity) -> list[Point]:
    """In order, passing over what does not fit. A point that can never fit gets its try alone."""
    busy, memory = list(running), sum(point.memory for point in running)
    for point in waiting:
        # On the real clock any other load would show in the measurement, so such a point is always alone.
        if busy and (len(busy) >= capacity.slots or busy[0].clock == "real"):
            break
        if not busy or (point.clock != "real" and memory + point.memory <= capacity.memory):
            busy.append(point)
            memory += point.memory
    return busy[len(running) :]
