"""What one GPU costs as time goes by."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

HOUR = 3600.0


class Prices:
    """`steps` are (seconds, dollars a GPU-hour) from time 0 on. The last holds for ever, unless they repeat."""

    def __init__(self, steps: Sequence[tuple[float, float]], repeat_s: float | None = None) -> None:
        self.steps = (steps[0], *((time, price) for (_, before), (time, price) in pairwise(steps) if price != before))
        self.repeat_s = repeat_s if len(self.steps) > 1 else None
        self.lowest = min(price for _, price in self.steps)
        self.highest = max(price for _, price in self.steps)
        self._times = [time for time, _ in self.steps]
        self._totals = [0.0, *accumulate((end - start) * price for (start, price), (end, _) in pairwise(self.steps))]

    def cost(self, start: float, end: float) -> float:
        """Dollars for one GPU."""
        if len(self.steps) == 1:
            return (end - start) * self.lowest / HOUR
        return (self._total(end) - self._total(start)) / HOUR

    def mean(self, start: float, end: float) -> float:
        """Dollars a GPU-hour. The bounds keep rounding from spoiling a very short stretch."""
        return min(max(self.cost(start, end) * HOUR / (end - start), self.lowest), self.highest)

    def changes(self, start: float, end: float) -> Iterator[float]:
        """The times strictly between the two at which the price may change."""
        origin = start - start % self.repeat_s if self.repeat_s else 0.0
        while origin < end:
            for time in self._times[bisect_right(self._times, start - origin) :]:
                if origin + time >= end:
                    return
                yield origin + time
            origin += self.repeat_s or math.inf

    def _total(self, time: float) -> float:
        if not self.repeat_s:
            return self._within_a_round(time)
        rounds, rest = divmod(time, self.repeat_s)
        return rounds * self._within_a_round(self.repeat_s) + self._within_a_round(rest)

    def _within_a_round(self, time: float) -> float:
        index = max(bisect_right(self._times, time) - 1, 0)
        since, price = self.steps[index]
        return self._totals[index] + (time - since) * price
