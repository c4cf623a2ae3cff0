"""The dynamic programme: the cheapest way through a row of time slots for one job in one cluster.

In each slot the job idles or holds one shape, a GPU type and count. A state is (progress, cost, shape held). Of two
states that hold the same shape, one with no more progress and no less cost is dropped, so progress is never rounded.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Beyond this many states after a slot, those with the highest bound on their final cost go. Below it the plan is exact.
MOST_STATES = 48
_TIE = 1e-9


@dataclass(frozen=True)
class Slots:
    edges: Sequence[float]  # one more than there are slots
    speeds: Floats  # for each shape, the share of the job done in a second
    prices: Floats  # for each slot and shape, dollars a second; infinite where its GPUs are taken
    restart_s: float  # paid for and without progress, at every start but the first
    started: bool = False  # whether the first start is behind it
    held: int | None = None  # the shape that it is running on


@dataclass(frozen=True)
class Stretch:
    shape: int
    start: float
    end: float


def cheapest_stretches(slots: Slots, below: float = math.inf) -> list[Stretch] | None:
    """The cheapest way to finish, if one costs less than `below`. Of equals, one that ends in the earliest slot."""
    lengths = np.diff(slots.edges)
    floor = CostFloor(slots, lengths)
    if not floor.of_whole_job() < below:
        return None
    idle, unstarted = len(slots.speeds), len(slots.speeds) + 1
    resting = idle if slots.started else unstarted
    left, cost, held = np.ones(1), np.zeros(1), np.full(1, resting if slots.held is None else slots.held)
    history: list[tuple[NDArray[np.intp], NDArray[np.intp]]] = []  # by slot: each state's parent, and its shape
    best: tuple[int, int, int, float] | None = None  # the last slot, the state before it, its shape and its seconds
    for slot, length in enumerate(lengths):
        (shapes,) = np.isfinite(slots.prices[slot]).nonzero()
        speeds, prices = slots.speeds[shapes, None], slots.prices[slot, shapes, None]
        # A restart that outlasts its slot counts as negative progress, which the next slots make up.
        lost = np.where((shapes[:, None] == held) | (held == unstarted), 0.0, slots.restart_s)
        needed = lost + left / speeds
        finishes = needed <= length
        if finishes.any():
            totals = np.where(finishes, cost + needed * prices, math.inf)
            row, state = divmod(int(np.argmin(totals)), len(left))
            if totals[row, state] < below:
                below = totals[row, state] * (1 - _TIE)
                best = slot, state, int(shapes[row]), float(needed[row, state])
        states = len(left)
        held = np.concatenate((shapes.repeat(states), np.maximum(held, idle)))
        left = np.concatenate((np.where(finishes, math.inf, left - (length - lost) * speeds).ravel(), left))
        cost = np.concatenate(((cost + length * prices).ravel(), cost))
        kept = _survivors(left, cost, held, cost + floor.of(slot + 1, left), below)
        if not len(kept):
            break
        left, cost, held = left[kept], cost[kept], held[kept]
        history.append((kept % states, held))
    if best is None:
        return None
    slot, state, shape, seconds = best
    stretches = [Stretch(shape, slots.edges[slot], min(slots.edges[slot] + seconds, slots.edges[slot + 1]))]
    for earlier in reversed(range(slot)):
        state, shape = (int(column[state]) for column in history[earlier])
        if shape == stretches[-1].shape and stretches[-1].start == slots.edges[earlier + 1]:
            stretches[-1] = Stretch(shape, slots.edges[earlier], stretches[-1].end)
        elif shape < idle:
            stretches.append(Stretch(shape, slots.edges[earlier], slots.edges[earlier + 1]))
    return stretches[::-1]


def _survivors(left: Floats, cost: Floats, held: NDArray[np.intp], bound: Floats, below: float) -> NDArray[np.intp]:
    (viable,) = (bound < below).nonzero()
    if not len(viable):
        return viable
    order = viable[np.lexsort((cost[viable], left[viable], held[viable]))]
    # Each shape's costs are shifted below those of the shape before, so that one running minimum serves them all.
    shifted = cost[order] - held[order] * (2 * cost[order].max() + _TIE)
    front = order[np.concatenate(([True], shifted[1:] < np.minimum.accumulate(shifted)[:-1]))]
    if len(front) <= MOST_STATES:
        return front
    # The bound ignores restarts, so each shape's most advanced state stays: it may be the only one that is on time.
    most_advanced = np.concatenate(([True], held[front[1:]] != held[front[:-1]]))
    return front[np.argsort(np.where(most_advanced, -1.0, bound[front]), kind="stable")[:MOST_STATES]]


def cost_floor(ways: Iterable[tuple[float, float]], seconds: float) -> float:
    """A quick bound from each shape's (speed, lowest price): the cheapest blend that is fast enough on average."""
    speeds, prices = zip(*sorted(ways), strict=True)
    missing, total = (1 - _TIE) / seconds, 0.0
    for speed, price in _hull_steps(speeds, prices):
        if speed >= missing:
            return (total + price * missing / speed) * seconds
        missing, total = missing - speed, total + price
    return math.inf


class CostFloor:
    """What the rest of a job would cost if restarts were free and a slot could be split between shapes."""

    def __init__(self, slots: Slots, lengths: Floats) -> None:
        by_speed = np.argsort(slots.speeds)
        speeds, rows = slots.speeds[by_speed].tolist(), list(map(tuple, slots.prices[:, by_speed].tolist()))
        hulls = {row: _hull_steps(speeds, row) for row in set(rows)}
        steps = sorted(
            (price / speed, slot, speed * length, price * length)
            for slot, (length, row) in enumerate(zip(lengths.tolist(), rows, strict=True))
            for speed, price in hulls[row]
        )
        _, self._slot, self._work, self._cost = np.array([(0.0, len(lengths), 0.0, 0.0), *steps]).T

    def of_whole_job(self) -> float:
        return float(self.of(0, np.ones(1)).item())

    def of(self, slot: int, left: Floats) -> Floats:
        ahead = self._slot >= slot
        work, cost = self._work[ahead].cumsum() * (1 + _TIE), self._cost[ahead].cumsum()
        return np.asarray(np.interp(left, work, cost, right=math.inf))


def _hull_steps(speeds: Sequence[float], prices: Sequence[float]) -> list[tuple[float, float]]:
    """The (added speed, added price) of each step along the lower convex hull, from idling on."""
    hull = [(0.0, 0.0)]
    for speed, price in zip(speeds, prices, strict=True):
        last_speed, last_price = hull[-1]
        if price == math.inf or (speed == last_speed and price >= last_price):
            continue
        while len(hull) > 1:
            (speed_a, price_a), (speed_b, price_b) = hull[-2:]
            if (price_b - price_a) * (speed - speed_a) < (price - price_a) * (speed_b - speed_a):
                break
            hull.pop()
        hull.append((speed, price))
    return [(speed_b - speed_a, price_b - price_a) for (speed_a, price_a), (speed_b, price_b) in pairwise(hull)]
