"""Splits measured iteration times, by GPUs and then sub-batch, into compute, communication and their overlap."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from trainbed.schedulers.cluster.speeds import Curve

_MOST_OVERLAP = 10
# How hard the fit is pulled to the defaults: enough to settle only what the table leaves open.
_PULL = 0.01


def fit_curve(times: Mapping[int, Mapping[float, float]], assumed: Curve) -> Curve:
    """Least squares on the logarithms of the times, so that every cell's relative error counts alike."""
    counts = sorted(times.keys() - {1})
    cells = [(gpus, *cell) for gpus, row in times.items() for cell in row.items()]
    _, sub_batches, seconds = np.array(cells).T
    columns = [counts.index(gpus) + 1 if gpus > 1 else 0 for gpus, _, _ in cells]
    on_fewest_gpus = times[min(times)]
    sub_batch = max(on_fewest_gpus)
    pace = on_fewest_gpus[sub_batch] / assumed.compute(sub_batch)
    exchanges = [min(times[gpus].values()) / 2 for gpus in counts]
    start = np.log([assumed.fixed * pace, assumed.per_sample * pace, assumed.overlap, *exchanges])

    def errors(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        fixed, per_sample, overlap, *communication = np.exp(logs)
        compute, exchange = fixed + per_sample * sub_batches, np.array([0, *communication])[columns]
        predicted = (compute**overlap + exchange**overlap) ** (1 / overlap)
        return np.concatenate([np.log(predicted / seconds), _PULL * (logs - start)])

    lowest, highest = start - 15, start + 15
    lowest[2], highest[2] = 0, math.log(_MOST_OVERLAP)  # the overlap's
    best = least_squares(errors, start, bounds=(lowest, highest), ftol=1e-5).x
    fixed, per_sample, overlap, *communication = map(float, np.exp(best))
    return Curve(fixed, per_sample, overlap, assumed.gradient_bytes, dict(zip(counts, communication, strict=True)))
