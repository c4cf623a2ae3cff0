"""Pairs offers with takers of the same key, in order, whichever comes first."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Rendezvous(Generic[_T]):
    def __init__(self) -> None:
        self._offers: dict[Hashable, deque[_T]] = defaultdict(deque)
        self._takers: dict[Hashable, deque[Callable[[_T], object]]] = defaultdict(deque)

    def offer(self, key: Hashable, item: _T) -> None:
        if key in self._takers:
            _pop(self._takers, key)(item)
        else:
            self._offers[key].append(item)

    def take(self, key: Hashable, taker: Callable[[_T], object]) -> None:
        if key in self._offers:
            taker(_pop(self._offers, key))
        else:
            self._takers[key].append(taker)


def _pop(queues: dict[Hashable, deque[_T]], key: Hashable) -> _T:
    return queues[key].popleft() if len(queues[key]) > 1 else queues.pop(key)[0]
