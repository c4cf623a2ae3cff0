"""Which GPUs a schedule keeps busy, and which it shares, over time."""

import math
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from trainbed.report.charts.series import Array
from trainbed.report.charts.timelines import Bar, Lane, Timeline
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.schedule import Schedule, Segment

_MOST_LANES, _MOST_EXACT_LANES, _MOST_EXACT_BARS = 32, 64, 4000
_SPANS = 200


class Unit(NamedTuple):
    name: str
    seconds: float


class _Stretches(NamedTuple):
    """Of each GPU, between one change and the next."""

    gpu: Array
    start: Array
    end: Array
    jobs: Array


def unit_for(seconds: float) -> Unit:
    units = Unit("days", 86400), Unit("h", 3600), Unit("min", 60)
    return next((unit for unit in units if seconds >= 5 * unit.seconds), Unit("s", 1))


def gpu_timeline(schedule: Schedule, name: str, title: str, end_s: float) -> Timeline:
    unit = unit_for(end_s)
    held: dict[tuple[str, str], list[tuple[str, Segment]]] = {}
    for outcome in schedule.outcomes:
        for segment in outcome.segments:
            held.setdefault((segment.cluster, segment.gpu_type), []).append((outcome.job.name, segment))
    used = {pool: own for pool in schedule.pools if (own := held.get((pool.cluster, pool.gpu_type)))}
    bars = sum(len(segment.gpus) for own in used.values() for _, segment in own)
    is_exact = bars <= _MOST_EXACT_BARS and sum(pool.gpus for pool in used) <= _MOST_EXACT_LANES
    lanes: list[Lane] = []
    for pool, own in used.items():
        group = f"{pool.cluster} {pool.gpu_type}" if len(schedule.pools) > 1 else pool.gpu_type
        most = max(_MOST_LANES // len(used), 1)
        found = _exact(pool, own, unit) if is_exact else _merged(pool, [s for _, s in own], unit, end_s, most)
        lanes += (Lane(label, group, bars) for label, bars in found)
    note = "Above a lane's middle its GPUs are held by a job, restarts included; below it, by two."
    if not is_exact:
        note += f" Heights are shares of the lane's GPU time, in {_SPANS} equal spans."
    if len(used) < len(schedule.pools):
        note += " Clusters that were never used are left out."
    return Timeline(name, title, lanes, note, unit.name)


def _stretches(segments: list[Segment]) -> _Stretches:
    counts = [len(segment.gpus) for segment in segments]
    gpus = np.fromiter(chain.from_iterable(segment.gpus for segment in segments), int)
    starts, ends = np.repeat([s.start_s for s in segments], counts), np.repeat([s.end_s for s in segments], counts)
    gpu, time, change = np.tile(gpus, 2), np.concatenate([starts, ends]), np.repeat([1, -1], len(gpus))
    order = np.lexsort((time, gpu))
    gpu, time, jobs = gpu[order], time[order], np.cumsum(change[order])  # each GPU's changes sum to 0
    kept = np.flatnonzero((jobs[:-1] > 0) & (time[1:] > time[:-1]))
    return _Stretches(gpu[kept], time[kept], time[kept + 1], jobs[kept])


def _exact(pool: Pool, held: list[tuple[str, Segment]], unit: Unit) -> Iterator[tuple[str, list[Bar]]]:
    bars: list[list[Bar]] = [[] for _ in range(pool.gpus)]
    for name, segment in held:
        for gpu in segment.gpus:
            bars[gpu].append(Bar("busy", segment.start_s / unit.seconds, segment.end_s / unit.seconds, 1, name))
    for gpu, start, end, jobs in zip(*(part.tolist() for part in _stretches([s for _, s in held])), strict=True):
        if jobs > 1:
            bars[gpu].append(Bar("shared", start / unit.seconds, end / unit.seconds, 1, "shared"))
    return ((f"GPU {gpu}", own) for gpu, own in enumerate(bars))


def _merged(
    pool: Pool, segments: list[Segment], unit: Unit, end_s: float, most: int
) -> Iterator[tuple[str, list[Bar]]]:
    each = math.ceil(pool.gpus / most)
    if each > pool.gpus_per_node / 2:  # whole nodes, where they are near
        each = pool.gpus_per_node * math.ceil(each / pool.gpus_per_node)
    edges, all_gpus = np.linspace(0, end_s, _SPANS + 1), _stretches(segments)
    places = (edges / unit.seconds).tolist()
    for first in range(0, pool.gpus, each):
        count, bars = min(each, pool.gpus - first), []
        for kind, jobs in ("busy", 1), ("shared", 2):
            own = (all_gpus.gpu >= first) & (all_gpus.gpu < first + count) & (all_gpus.jobs >= jobs)
            seconds = np.diff(_time_since(all_gpus.start[own], edges) - _time_since(all_gpus.end[own], edges))
            shares = (seconds / (count * end_s / _SPANS)).round(3).tolist()
            for share, run in groupby(range(_SPANS), key=shares.__getitem__):
                if share > 0:
                    spans = list(run)
                    bars.append(Bar(kind, round(places[spans[0]], 6), round(places[spans[-1] + 1], 6), share, kind))
        yield (f"GPUs {first}-{first + count - 1}" if count > 1 else f"GPU {first}"), bars


def _time_since(moments: Array, edges: Array) -> Array:
    """For each edge, the sum of how long ago the earlier moments were."""
    moments = np.sort(moments)
    earlier = np.searchsorted(moments, edges)
    total: Array = earlier * edges - np.concatenate([[0], np.cumsum(moments)])[earlier]
    return total
