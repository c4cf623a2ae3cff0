"""The values of a varied key as numbers, where they are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from trainbed.core import units

_READERS: dict[str, Callable[[str], float]] = {
    "": float,
    "s": lambda text: units.parse_time(text) / units.SECOND,
    "B": units.parse_size,
    "bit/s": units.parse_rate,
    "fraction": units.parse_share,
}


@dataclass(frozen=True)
class Quantity:
    unit: str  # empty for a plain number
    amounts: Mapping[str, float]


@lru_cache
def as_quantity(values: tuple[str, ...]) -> Quantity | None:
    """None unless all the values are of one kind."""
    for unit, read in _READERS.items():
        try:
            amounts = {value: read(value) for value in values}
        except ValueError:
            continue
        if all(map(math.isfinite, amounts.values())):
            return Quantity(unit, amounts)
    return None
