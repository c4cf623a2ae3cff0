"""Means over seeds with Student's t intervals, and differences paired by seed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

CONFIDENCE = 0.95
_ROUNDING = 1e-12  # a spread below this share of the values is arithmetic's, and not the experiment's

Verdict = Literal["lower", "higher", "borderline", "within noise", "identical", "no spread", "one seed", "undecided"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half the interval; None for a single value
    count: int


@dataclass(frozen=True)
class Difference(Estimate):
    """Over the seeds that both sides have."""

    reference: float  # the mean, on those seeds, of what was subtracted
    verdict: Verdict


def estimate(values: Iterable[float | None]) -> Estimate | None:
    """Of the values that are not None, if there are any."""
    known = [value for value in values if value is not None]
    return Estimate(fmean(known), _margin(known, CONFIDENCE), len(known)) if known else None


def paired_difference(
    values: Mapping[int, float | None], reference: Mapping[int, float | None], comparisons: int = 1
) -> Difference | None:
    """`values` less `reference`, both by seed. None if they share no seed.

    The margin is for this difference by itself. The verdict is `lower` or `higher` only if that still holds after
    Bonferroni's correction for so many `comparisons`, and `borderline` if it holds only without.
    """
    pairs = [(a, b) for seed, a in values.items() if a is not None and (b := reference.get(seed)) is not None]
    if not pairs:
        return None
    gaps, rounding = [a - b for a, b in pairs], _ROUNDING * max(abs(value) for pair in pairs for value in pair)
    mean, margin = fmean(gaps), _margin(gaps, CONFIDENCE)
    verdict: Verdict
    if margin is None:
        verdict = "one seed"
    elif max(gaps) - min(gaps) <= rounding:
        # Seeds that change nothing are one observation, however many there are.
        verdict = "identical" if abs(mean) <= rounding else "no spread"
    elif abs(mean) <= margin:
        verdict = "within noise"
    elif abs(mean) <= (_margin(gaps, 1 - (1 - CONFIDENCE) / max(comparisons, 1)) or 0):
        verdict = "borderline"
    else:
        verdict = "lower" if mean < 0 else "higher"
    return Difference(mean, margin, len(pairs), fmean(b for _, b in pairs), verdict)


def _margin(values: Sequence[float], confidence: float) -> float | None:
    if len(values) < 2:
        return None
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(len(values) - 1, (1 + confidence) / 2)) * stdev(values) / math.sqrt(len(values))
