"""Known values for tensors, so that a rank can check what it receives."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainbed.core.seeds import stable_hash

Array = NDArray[Any]

# Prime, so that a segment that lands in the wrong place cannot match.
PERIOD = 65521
# Small whole numbers, whose float32 sums are exact in any order.
_TWO_PERIODS = np.tile((np.arange(PERIOD, dtype=np.int64) ** 2 % PERIOD % 251 + 1).astype(np.uint8), 2)


def allocate(size: int, dtype: type) -> Array:
    """With its pages in place: in the guest a page fault costs more than sending the page does."""
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE), dtype)


def phase(*message: object) -> int:
    """Where in the period a message begins. It differs between messages, so a stale one is caught."""
    return stable_hash(*message) % PERIOD


def period_from(start: int) -> Array:
    return _TWO_PERIODS[start : start + PERIOD]


def fill(data: Array, period: Array) -> None:
    for start in range(0, len(data), PERIOD):
        part = data[start : start + PERIOD]
        part[:] = period[: len(part)]


def holds(data: Array, period: Array) -> bool:
    parts = (data[start : start + PERIOD] for start in range(0, len(data), PERIOD))
    return all(np.array_equal(part, period[: len(part)]) for part in parts)
