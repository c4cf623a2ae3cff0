"""Measured iteration times, memory and pair slowdowns."""

import bisect
import math
from dataclasses import dataclass, field

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.defaults import USUAL_GPU, ModelFacts
from trainbed.schedulers.cluster.speeds import Curve, Sharer, Source


@dataclass
class SpeedTable:
    """One model on one GPU type."""

    times: dict[int, dict[float, float]] = field(default_factory=dict)  # by GPUs, then samples a GPU
    pass_times: dict[int, dict[float, float]] = field(default_factory=dict)  # without synchronisation, where known
    memories: dict[float, float] = field(default_factory=dict)
    _curves: dict[float, Curve] = field(default_factory=dict)

    def add(self, place: str, gpus: int, sub_batch: float, seconds: float) -> None:
        if not math.isclose(self.times.setdefault(gpus, {}).setdefault(sub_batch, seconds), seconds):
            raise InputError(f"{place}: this model, GPU type, count and batch already has another speed. Keep one.")

    @property
    def largest_sub_batch(self) -> int | None:
        return int(max(map(max, self.pass_times.values()))) if self.pass_times else None

    def batches(self) -> set[int]:
        return {round(gpus * sub_batch) for gpus, times in self.times.items() for sub_batch in times}

    def covers(self, batch: int) -> bool:
        batches = self.batches()
        return min(batches) <= batch and (batch <= max(batches) or bool(self.pass_times))

    def seconds(self, batch: int, gpus: int) -> tuple[float, Source] | None:
        times, steps, sub_batch = self.times.get(gpus, {}), 1, batch / gpus
        if largest := self.largest_sub_batch:
            steps = math.ceil(sub_batch / largest)
            sub_batch = math.ceil(sub_batch / steps)
        if steps == 1 and sub_batch in times:
            return times[sub_batch], "measured"
        if not times or not min(times) <= sub_batch <= max(times):
            return None
        passes = (steps - 1) * _interpolate(self.pass_times[gpus], sub_batch) if steps > 1 else 0
        return passes + _interpolate(times, sub_batch), "fitted"

    def memory(self, sub_batch: int) -> float | None:
        """Outside the measured range it errs high: no saving below it, and growth in proportion above."""
        if not self.memories:
            return None
        return _interpolate(self.memories, sub_batch) * max(1, sub_batch / max(self.memories))

    def curve(self, facts: ModelFacts) -> Curve:
        if facts.parameters not in self._curves:
            from trainbed.schedulers.traces.fitting import fit_curve  # SciPy is slow to import

            self._curves[facts.parameters] = fit_curve(self.times, Curve.assumed(facts, USUAL_GPU))
        return self._curves[facts.parameters]


@dataclass
class Family:
    """The tables of one format. Formats are never mixed for a model, since one name can mean different workloads."""

    tables: dict[str, dict[str, SpeedTable]] = field(default_factory=dict)  # by model key, then GPU type
    pairs: dict[tuple[str, Sharer, Sharer], tuple[float, float]] = field(default_factory=dict)
    lengths: dict[str, dict[float, float]] = field(default_factory=dict)  # iterations of a whole job, by model, batch

    def table(self, model: str, gpu: str) -> SpeedTable:
        return self.tables.setdefault(model, {}).setdefault(gpu, SpeedTable())

    def add_pair(self, gpu: str, first: Sharer, second: Sharer, slowdown: float, other_slowdown: float) -> None:
        """A job that seems faster when sharing shows noise, not a gain."""
        self.pairs[gpu, first, second] = (max(1, slowdown), max(1, other_slowdown))
        self.pairs[gpu, second, first] = (max(1, other_slowdown), max(1, slowdown))

    def length(self, model: str, batch: int) -> float | None:
        """Outside the measured batches, the job sees as many samples as at the nearest."""
        if model not in self.lengths:
            return None
        samples = {size: size * iterations for size, iterations in self.lengths[model].items()}
        return self.lengths[model].get(batch) or _interpolate(samples, batch) / batch


def _interpolate(points: dict[float, float], x: float) -> float:
    xs = sorted(points)
    index = bisect.bisect(xs, x)
    if index in (0, len(xs)):
        return points[xs[max(0, index - 1)]]
    below, above = xs[index - 1], xs[index]
    return points[below] + (points[above] - points[below]) * (x - below) / (above - below)
