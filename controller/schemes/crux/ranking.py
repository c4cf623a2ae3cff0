"""Crux's arithmetic: GPU intensity, its correction, and merging priorities into few levels."""

import random
from bisect import insort
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_PERIODS_SIMULATED = 30
_ORDERS_TRIED = 10
_REMEMBERED_CORRECTIONS = 10_000  # most jobs are as they were when priorities are chosen anew


@dataclass(frozen=True)
class Cycle:
    """An iteration on the job's slowest link: it sends, and computes `overlap` of its `compute` meanwhile."""

    gpus: int
    compute: float
    transfer: float
    overlap: float = 0

    @property
    def intensity(self) -> float:
        return self.gpus * self.compute / self.transfer


def link_seconds(favoured: Cycle, other: Cycle, horizon: float) -> tuple[float, float]:
    """How long each of two jobs sends on one link under strict priority, when both begin by sending."""
    cycles = favoured, other
    left, sent, began = [cycle.transfer for cycle in cycles], [0.0, 0.0], [0.0, 0.0]
    now, rounding = 0.0, horizon * 1e-12
    while now < horizon - rounding:
        sender = next((index for index in (0, 1) if began[index] <= now + rounding), None)
        step = min([horizon, *(start for start in began if start > now + rounding)]) - now
        if sender is not None:
            step = min(step, left[sender])
            left[sender] -= step
            sent[sender] += step
            if left[sender] <= rounding:
                cycle = cycles[sender]
                began[sender] = max(now + step, began[sender] + cycle.overlap) + cycle.compute - cycle.overlap
                left[sender] = cycle.transfer
        now += step
    return sent[0], sent[1]


@lru_cache(maxsize=_REMEMBERED_CORRECTIONS)
def correction(job: Cycle, reference: Cycle) -> float:
    """The link time that a job gains by going first, over what the reference gains by going first."""
    periods = [cycle.compute + cycle.transfer for cycle in (job, reference)]
    horizon = min(_PERIODS_SIMULATED * max(periods), 1000 * min(periods))
    job_first, reference_second = link_seconds(job, reference, horizon)
    reference_first, job_second = link_seconds(reference, job, horizon)
    gain, reference_gain = job_first - job_second, reference_first - reference_second
    # Gains below one transfer are only where the horizon falls: the jobs are in step, and intensity decides.
    if max(gain / job.transfer, reference_gain / reference.transfer) <= 1 + 1e-9:
        return 1
    return gain / max(reference_gain, reference.transfer)


def priorities(cycles: Mapping[str, Cycle], reference: str) -> dict[str, float]:
    return {name: cycle.intensity * correction(cycle, cycles[reference]) for name, cycle in cycles.items()}


def merge_levels(order: list[str], edges: Mapping[tuple[str, str], float], levels: int) -> dict[str, int]:
    """A maximum K-cut of the contention graph, whose edges run down `order`: the best cut of a few sortings of it."""
    if len(order) <= levels:
        return {name: level for level, name in enumerate(order)}
    places = {name: place for place, name in enumerate(order)}
    weights = np.zeros((len(order), len(order)))
    below: list[list[int]] = [[] for _ in order]
    above = [0] * len(order)
    for (high, low), weight in edges.items():
        weights[places[high], places[low]] = weight
        below[places[high]].append(places[low])
        above[places[low]] += 1
    draws = random.Random(0)
    best_sorting, best = list(range(len(order))), _best_cut(weights, levels)
    for _ in range(_ORDERS_TRIED):
        if not best.weight:
            break
        sorting = _random_sorting(below, above, draws)
        cut = _best_cut(weights[np.ix_(sorting, sorting)], levels)
        if cut.weight < best.weight:
            best_sorting, best = sorting, cut
    return {order[place]: level for place, level in zip(best_sorting, best.levels, strict=True)}


def _random_sorting(below: list[list[int]], above: list[int], draws: random.Random) -> list[int]:
    """Kahn's topological sort. For each job, `below` has those under it, and `above` counts those over it."""
    waiting_for = list(above)
    ready = [job for job, count in enumerate(above) if not count]
    sorting = []
    while ready:
        job = draws.choice(ready)
        ready.remove(job)
        sorting.append(job)
        for low in below[job]:
            waiting_for[low] -= 1
            if not waiting_for[low]:
                insort(ready, low)
    return sorting


@dataclass(frozen=True)
class _Cut:
    weight: float  # that is left inside levels
    levels: list[int]  # of each job


def _best_cut(weights: NDArray[np.float64], levels: int) -> _Cut:
    """Into runs of neighbours. Of equal cuts, the one whose higher levels have the most jobs."""
    inside = _weights_inside(weights)
    count = len(weights)
    ends = np.arange(count + 1)
    best = np.where(ends == 0, 0, np.inf)  # by how many jobs have a level
    preferred = ends  # those numbers, in the order in which they win a tie
    firsts = []  # of each level, by its end
    for _ in range(levels):
        totals = (best[:, None] + inside)[preferred]
        chosen = totals.argmin(axis=0)
        best = totals[chosen, ends]
        firsts.append(preferred[chosen])
        preferred = np.lexsort((-ends, chosen))
    given, end = [0] * count, count
    for level in reversed(range(levels)):
        first = firsts[level][end]
        given[first:end] = [level] * (end - first)
        end = first
    return _Cut(best[count], given)


def _weights_inside(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each run of jobs, by its first and its end. An empty run's is infinite."""
    count = len(weights)
    joining = np.zeros((count + 1, count + 1))  # what a run's last job adds to it
    for high in np.flatnonzero(weights.any(axis=1)).tolist():
        joining[: high + 1, high + 2 :] += weights[high, high + 1 :]  # edges run only to later jobs
    inside = joining.cumsum(axis=1)
    inside[np.tri(count + 1, dtype=bool)] = np.inf
    return inside
