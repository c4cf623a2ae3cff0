"""The known contents of a plain TCP stream, so that its receiver can check them."""

import random

from trainbed.core.seeds import stable_hash

_PERIOD = 1_048_583  # a prime above a chunk, so that no lost or repeated piece leaves the stream looking right
_PATTERN = memoryview(random.Random(0).randbytes(_PERIOD) * 2)  # made before ranks are forked, so they share it


class KnownBytes:
    """The pattern over and over, from a place that depends on the key."""

    def __init__(self, *key: object) -> None:
        self._place = stable_hash(*key) % _PERIOD

    def peek(self, size: int) -> memoryview:
        """At most a chunk."""
        return _PATTERN[self._place : self._place + size]

    def take(self, size: int) -> memoryview:
        piece = self.peek(size)
        self._place = (self._place + size) % _PERIOD
        return piece
