"""CASSINI's geometry: jobs' demands laid round a circle of their common period, and turned until they fit."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainbed.controller.schemes.traffic import Link

_STEPS = 72  # of 5 degrees
_SAMPLES_A_STEP = 5
_SAMPLES = _STEPS * _SAMPLES_A_STEP
_TURNED_SAMPLES = (np.arange(_SAMPLES) - _SAMPLES_A_STEP * np.arange(_STEPS)[:, None]) % _SAMPLES  # a row for each step
_MOST_TURNS = 8  # of the shortest job's period on one circle; beyond that a step is too coarse for it
_LEAST_GAIN = 0.005
_COMPATIBLE = 0.01  # with more mean excess than this, jobs overrun their periods and lose their slots
_ROUNDING = 1e-9
_REMEMBERED_FITS = 50_000  # one job's coming or going changes only its own links


class Demand(NamedTuple):
    duration: float
    share: float  # of the link's capacity


@dataclass(frozen=True)
class Pattern:
    period: float
    links: Mapping[Link, Demand]


class Slot(NamedTuple):
    """The job's transfers are due at shift + k * period."""

    shift: float
    period: float


class _User(NamedTuple):
    """A job, as one link sees it."""

    period: float
    demand: Demand


@dataclass(frozen=True)
class _Fit:
    slots: Sequence[Slot]  # of each user
    gain: float  # in mean excess over capacity, against jobs that drift past each other, less the cost of stretching


def schedule(patterns: Mapping[str, Pattern], stretch: float) -> dict[str, Slot]:
    """Slots for the jobs that gain by them. A period may be stretched by that share, to fit a common circle.

    Links are taken by falling gain, and each is joined to those before it through at most one job, so that the
    graph of jobs and links stays free of cycles.
    """
    users: dict[Link, list[str]] = {}
    for job, pattern in patterns.items():
        for link in pattern.links:
            users.setdefault(link, []).append(job)
    shared = {link: jobs for link, jobs in users.items() if len(jobs) > 1}
    # Links that carry the same jobs are one place in the graph, and the fullest stands for all.
    by_load = sorted(shared, key=lambda link: _load(link, shared[link], patterns))
    fullest = {tuple(shared[link]): link for link in by_load}
    gains = {link: _fit(_users(link, jobs, patterns, {}), None, stretch).gain for jobs, link in fullest.items()}
    slots: dict[str, Slot] = {}
    for link in _in_turn({link: shared[link] for link in sorted(gains, key=lambda link: -gains[link])}, slots):
        jobs = shared[link]
        fixed = [job for job in jobs if job in slots]
        if len(fixed) > 1:
            continue
        anchor = jobs.index(fixed[0]) if fixed else None
        fit = _fit(_users(link, jobs, patterns, slots), anchor, stretch)
        if fit.gain > _LEAST_GAIN:
            offset = 0 if anchor is None else slots[jobs[anchor]].shift - fit.slots[anchor].shift
            for job, slot in zip(jobs, fit.slots, strict=True):
                slots[job] = Slot((slot.shift + offset) % slot.period, slot.period)
    return slots


def _in_turn(ranked: Mapping[Link, Sequence[str]], slots: Mapping[str, Slot]) -> Iterator[Link]:
    """Always the first link that has a job with a slot, or else the first. The caller adds slots as it goes."""
    links = list(ranked)
    places: dict[str, list[int]] = {}  # of the links of each job that has no slot yet
    for place, jobs in enumerate(ranked.values()):
        for job in jobs:
            places.setdefault(job, []).append(place)
    taken: set[int] = set()
    for first in range(len(links)):
        joined = [first]
        while joined:
            place = heapq.heappop(joined)
            if place in taken:
                continue
            taken.add(place)
            yield links[place]
            for job in ranked[links[place]]:
                if job in slots:
                    for other in places.pop(job, ()):
                        heapq.heappush(joined, other)


def _load(link: Link, jobs: Sequence[str], patterns: Mapping[str, Pattern]) -> float:
    return sum(math.prod(patterns[job].links[link]) / patterns[job].period for job in jobs)


def _users(
    link: Link, jobs: Sequence[str], patterns: Mapping[str, Pattern], slots: Mapping[str, Slot]
) -> tuple[_User, ...]:
    periods = {job: slots[job].period if job in slots else patterns[job].period for job in jobs}
    return tuple(_User(periods[job], patterns[job].links[link]) for job in jobs)


@lru_cache(maxsize=_REMEMBERED_FITS)
def _fit(users: tuple[_User, ...], anchor: int | None, stretch: float) -> _Fit:
    """`anchor` is the user that has a slot already, and so keeps its period."""
    periods = [user.period for user in users]
    longest = _MOST_TURNS * min(periods) * (1 + stretch)
    bases = periods if anchor is None else [periods[anchor]]
    circles = {period * turns for period in bases for turns in range(1, int(longest / period) + 1)}
    best = _Fit((), -math.inf)
    for circle in sorted(circles):
        turns = [int(circle / period + _ROUNDING) for period in periods]
        if not all(turns):
            continue
        added = [circle / count / period - 1 for count, period in zip(turns, periods, strict=True)]
        if max(added) > stretch + _ROUNDING:
            continue
        rings = [_ring(user.demand, circle, count) for user, count in zip(users, turns, strict=True)]
        drifting, stretched = _drifting_excess(rings), sum(added) / len(added)
        least_excess = sum(map(sum, rings)) / _SAMPLES - 1
        if least_excess > _COMPATIBLE + _ROUNDING or drifting - stretched <= best.gain + _ROUNDING:
            continue  # no angles would do
        steps, excess = _rotate(rings, turns)
        gain = drifting - excess - stretched
        if excess <= _COMPATIBLE and gain > best.gain + _ROUNDING:
            slots = [Slot(circle * step / _STEPS, circle / count) for step, count in zip(steps, turns, strict=True)]
            best = _Fit(slots, gain)
    return best


def _ring(demand: Demand, circle: float, turns: int) -> list[float]:
    ring = [0.0] * _SAMPLES
    for turn in range(turns):
        first = turn / turns * _SAMPLES
        for sample in range(round(first), round(first + demand.duration / circle * _SAMPLES)):
            ring[sample % _SAMPLES] = demand.share
    return ring


def _rotate(rings: Sequence[list[float]], turns: Sequence[int]) -> tuple[list[int], float]:
    """Adds the jobs one by one at their best angle, and then turns each again until none would move."""
    angles = [math.ceil(_STEPS / count) for count in turns]  # until a ring looks the same again
    turned = [np.array(ring)[_TURNED_SAMPLES[:count]] for ring, count in zip(rings, angles, strict=True)]
    shares = [max(ring) for ring in rings]
    largest_first = sorted(range(len(rings)), key=lambda job: -sum(rings[job]))
    steps: dict[int, int] = {}
    total = np.zeros(_SAMPLES)
    for _ in range(len(rings) + 1):
        before = dict(steps)
        for job in largest_first:
            if job in steps:
                total -= turned[job][steps[job]]
            steps[job] = _best_step(turned[job], shares[job], total)
            total += turned[job][steps[job]]
        if steps == before:
            break
    excess = sum(np.maximum(total - 1, 0).tolist()) / _SAMPLES
    return [steps[job] for job in range(len(rings))], excess


def _best_step(turned: NDArray[np.float64], share: float, others: NDArray[np.float64]) -> int:
    """Of the angles with the least excess, the one furthest from a worse: room for jitter on both sides."""
    if not share:
        return 0
    added_excess = np.maximum(others + share - 1, 0) - np.maximum(others - 1, 0)
    costs = (turned @ added_excess / share).round(6)
    is_worse = costs > costs.min()
    if not is_worse.any():
        return 0
    room = _distances(len(costs))[is_worse].min(axis=0)
    return int(room.argmax())


@cache
def _distances(steps: int) -> NDArray[np.int64]:
    """Between any two of so many steps round a circle."""
    apart = np.abs(np.arange(steps) - np.arange(steps)[:, None])
    distances: NDArray[np.int64] = np.minimum(apart, steps - apart)
    return distances


def _drifting_excess(rings: Sequence[list[float]]) -> float:
    """The mean excess over all angles, which is what jobs meet when nobody shifts them."""
    chances = {0.0: 1.0}
    for ring in rings:
        levels = {demand: ring.count(demand) / _SAMPLES for demand in set(ring)}
        joined: dict[float, float] = {}
        for total, chance in chances.items():
            for demand, share in levels.items():
                level = round(total + demand, 2)
                joined[level] = joined.get(level, 0) + chance * share
        chances = joined
    return sum(max(total - 1, 0) * chance for total, chance in chances.items())
