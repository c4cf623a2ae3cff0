"""A comparison compiles one job many times, so what is dear to work out is kept for a while."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Recent(Generic[_T]):
    """Unlike with `lru_cache`, the key need not be all that makes the value."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: dict[Hashable, _T] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        self._values[key] = found = self._values.pop(key) if key in self._values else make()
        if len(self._values) > self._most:
            del self._values[next(iter(self._values))]
        return found
