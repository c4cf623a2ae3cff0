"""How many GPUs of one type in one cluster are still free, at each time to come."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator


class Bookings:
    def __init__(self, gpus: int) -> None:
        self._times = [-math.inf]
        self._free = [gpus]

    def book(self, start: float, end: float, gpus: int) -> None:
        """A negative count gives GPUs back."""
        for index in range(self._split(start), self._split(end)):
            self._free[index] -= gpus

    def free(self, start: float, end: float) -> int:
        """The GPUs that are free all the way from `start` to just before `end`."""
        first = bisect_right(self._times, start) - 1
        return min(self._free[first : max(bisect_left(self._times, end), first + 1)])

    def steps(self, start: float, end: float) -> Iterator[tuple[float, int]]:
        """(time, GPUs free from then on), beginning at `start`."""
        first, last = bisect_right(self._times, start), bisect_left(self._times, end)
        yield start, self._free[first - 1]
        yield from zip(self._times[first:last], self._free[first:last], strict=True)

    def first_gap(self, start: float, seconds: float, gpus: int) -> float:
        """The earliest time from `start` on at which so many GPUs are free for so long."""
        for time, free in self.steps(start, math.inf):
            if time >= start + seconds:
                break
            start = math.inf if free < gpus else min(start, time)
        return start

    def forget_before(self, time: float) -> None:
        past = bisect_right(self._times, time) - 1
        del self._times[1 : past + 1], self._free[:past]

    def _split(self, time: float) -> int:
        index = bisect_left(self._times, time)
        if index == len(self._times) or self._times[index] != time:
            self._times.insert(index, time)
            self._free.insert(index, self._free[index - 1])
        return index
