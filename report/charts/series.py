"""The lines and points of a plot, and the thinning that bounds their size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Style = Literal["line", "marked", "dots", "step", "area", "limit"]  # the last three hold a value until the next point
_FEWEST_POINTS, _MOST_POINTS = 48, 2000


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float | None]  # None breaks the line
    style: Style = "line"
    colour: int | None = None  # None for grey
    low: Sequence[float | None] = ()  # the ends of error bars
    high: Sequence[float | None] = ()
    thinned: str = ""  # if so, a sentence that says how
    names: Sequence[str] = ()  # of each point, such as its seed
    bounds: Sequence[bool] = ()  # whether each point is only a lower bound


def points_each(budget: int, series: int) -> int:
    return min(max(budget // max(series, 1), _FEWEST_POINTS), _MOST_POINTS)


def thin(x: Array, y: Array, most: int) -> Array:
    """Indices of the first, lowest, highest and last point in each of `most` / 4 equal spans of x, which is sorted."""
    if len(x) <= most:
        return np.arange(len(x))
    spans = most // 4
    span = np.minimum(((x - x[0]) / ((x[-1] - x[0]) or 1) * spans).astype(int), spans - 1)
    first = np.flatnonzero(np.diff(span, prepend=-1))
    last = np.append(first[1:], len(x)) - 1
    by_height = np.lexsort((y, span))
    return np.unique(np.concatenate([first, last, by_height[first], by_height[last]]))


def corners(x: Array, y: Array) -> tuple[Array, Array]:
    """Without the inside of each flat stretch, which adds nothing to a line."""
    needed = np.ones(len(y), dtype=bool)
    needed[1:-1] = (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:])
    return x[needed], y[needed]


def make_series(label: str, x: Array, y: Array, style: Style, colour: int | None, most: int) -> Series:
    if style in ("line", "step"):
        x, y = corners(x, y)
    kept = thin(x, y, most)
    thinned = "Thinned, keeping the highest and lowest point of each stretch." if len(kept) < len(x) else ""
    return Series(label, x[kept].round(6).tolist(), rounded(y[kept].tolist()), style, colour, thinned=thinned)


def cdf(label: str, values: Array, colour: int, most: int, total: int | None = None) -> Series:
    """The percentage that is at most each value. With a `total` above their number, it stays below 100."""
    ordered = np.sort(values)
    kept, thinned = ordered, ""
    if len(values) > most:
        # Evenly by rank, and more finely in the tail, which is what a CDF is read for.
        from_top = np.concatenate([np.linspace(1, len(values), most // 2), np.geomspace(1, len(values), most // 2)])
        kept = ordered[len(values) - from_top.round().astype(int)]
        thinned = "Thinned: a curve is exact at its steps, and low between them."
    places = np.unique(kept)
    shares = 100 * np.searchsorted(ordered, places, "right") / (total or len(values))
    x = [float(f"{place:.6g}") for place in places.tolist()]
    return Series(label, [x[0], *x], [0, *rounded(shares)], "step", colour, thinned=thinned)


def rounded(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]
