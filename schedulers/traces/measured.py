"""Measured iteration times, and the curves fitted to them."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.defaults import USUAL_GPU, ModelFacts
from trainbed.schedulers.cluster.speeds import Curve, Sharer, Source

_MOST_OVERLAP = 10
# How hard the fit is pulled to the defaults: enough to settle only what the table leaves open.
_PULL = 0.01


@dataclass
class SpeedTable:
    """One model on one GPU type."""

    times: dict[int, dict[float, float]] = field(default_factory=dict)  # by GPUs, then samples a GPU
    pass_times: dict[int, dict[float, float]] = field(default_factory=dict)  # without synchronisation, where known
    memories: dict[float, float] = field(default_factory=dict)
    _curves: dict[ModelFacts, Curve] = field(default_factory=dict)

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
        passes = (steps - 1) * _between(self.pass_times[gpus], sub_batch) if steps > 1 else 0
        return passes + _between(times, sub_batch), "fitted"

    def memory(self, sub_batch: int) -> float | None:
        """Outside the measured range it errs high: no saving below it, and growth in proportion above."""
        if not self.memories:
            return None
        return _between(self.memories, sub_batch) * max(1, sub_batch / max(self.memories))

    def curve(self, facts: ModelFacts) -> Curve:
        if facts not in self._curves:
            self._curves[facts] = self._fit(Curve.assumed(facts, USUAL_GPU))
        return self._curves[facts]

    def _fit(self, assumed: Curve) -> Curve:
        """Least squares on the logarithms of the times, so that every cell's relative error counts alike."""
        from scipy.optimize import least_squares  # slow to import, and only tables need it

        counts = sorted(self.times.keys() - {1})
        cells = [(gpus, *cell) for gpus, times in self.times.items() for cell in times.items()]
        _, sub_batches, seconds = np.array(cells).T
        columns = [counts.index(gpus) + 1 if gpus > 1 else 0 for gpus, _, _ in cells]
        _, sub_batch, fastest = min(cells, key=lambda cell: (cell[0], -cell[1]))
        pace = fastest / assumed.compute(sub_batch)
        exchanges = [min(self.times[gpus].values()) / 2 for gpus in counts]
        start = np.log([assumed.fixed * pace, assumed.per_sample * pace, assumed.overlap, *exchanges])

        def errors(logs: NDArray[np.float64]) -> NDArray[np.float64]:
            fixed, per_sample, overlap, *communication = np.exp(logs)
            compute, exchange = fixed + per_sample * sub_batches, np.array([0, *communication])[columns]
            predicted = (compute**overlap + exchange**overlap) ** (1 / overlap)
            return np.concatenate([np.log(predicted / seconds), _PULL * (logs - start)])

        lowest, highest = start - 15, start + 15
        lowest[2], highest[2] = 0, math.log(_MOST_OVERLAP)
        best = least_squares(errors, start, bounds=(lowest, highest), ftol=1e-5).x
        fixed, per_sample, overlap, *communication = map(float, np.exp(best))
        return Curve(fixed, per_sample, overlap, assumed.gradient_bytes, dict(zip(counts, communication, strict=True)))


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
        if not (lengths := self.lengths.get(model)):
            return None
        return lengths.get(batch) or _between({size: size * n for size, n in lengths.items()}, batch) / batch


def _between(points: dict[float, float], x: float) -> float:
    xs = sorted(points)
    return float(np.interp(x, xs, [points[known] for known in xs]))
