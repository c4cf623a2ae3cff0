"""Known values for tensors, so that a rank can check what it receives."""

import mmap
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainbed.core.seeds import stable_hash

Array = NDArray[Any]

# Prime, so that a segment that lands in the wrong place cannot match.
PERIOD = 65521
# Small whole numbers, whose float32 sums are exact in any order.
_TWO_PERIODS = np.tile((np.arange(PERIOD, dtype=np.int64) ** 2 % PERIOD % 251 + 1).astype(np.uint8), 2)
# numpy has no bf16, so 16-bit numbers are kept and compared as their bits.
STORAGE: dict[str, type] = {"fp32": np.float32, "fp16": np.int16, "bf16": np.int16}
_WEIGHTS = 16


def allocate(size: int, dtype: type) -> Array:
    """With its pages in place: in the guest a page fault costs more than sending the page does."""
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE), dtype)


def phase(*message: object) -> int:
    """Where in the period a message begins. It differs between messages, so a stale one is caught."""
    return stable_hash(*message) % PERIOD


def period_from(start: int) -> Array:
    return _TWO_PERIODS[start : start + PERIOD]


def numbers_from(start: int, dtype: str) -> Array:
    return _two_periods_as(dtype)[start : start + PERIOD]


def summand(start: int, place: int, count: int, dtype: str) -> Array:
    """What one of `count` ranks adds. bf16 is exact only up to 256, so in 16 bits two ranks make up each number."""
    if dtype == "fp32":
        return numbers_from(start, dtype) * np.float32(place % _WEIGHTS + 1)
    whole, own = period_from(start), np.zeros(PERIOD, np.uint8)
    first, second = slice(place, None, count), slice((place + 1) % count, None, count)
    own[first] = whole[first] // 2
    own[second] += whole[second] - whole[second] // 2
    return _encoded(own, dtype)


def total(start: int, count: int, dtype: str) -> Array:
    """Of all ranks' summands."""
    if dtype == "fp32":
        return numbers_from(start, dtype) * np.float32(sum(place % _WEIGHTS + 1 for place in range(count)))
    return numbers_from(start, dtype)


@cache
def _two_periods_as(dtype: str) -> Array:
    return _encoded(_TWO_PERIODS, dtype)


def _encoded(numbers: Array, dtype: str) -> Array:
    if dtype == "bf16":
        return (numbers.astype(np.float32).view(np.int32) >> 16).astype(np.int16)
    return numbers.astype(np.float16).view(np.int16) if dtype == "fp16" else numbers.astype(np.float32)


def fill(data: Array, period: Array) -> None:
    for start in range(0, len(data), PERIOD):
        part = data[start : start + PERIOD]
        part[:] = period[: len(part)]


def holds(data: Array, period: Array) -> bool:
    parts = (data[start : start + PERIOD] for start in range(0, len(data), PERIOD))
    return all(np.array_equal(part, period[: len(part)]) for part in parts)
