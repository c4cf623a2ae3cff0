"""Charts as plain data, and the thinning that bounds their size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Style = Literal["line", "step", "limit", "marked", "dots"]  # a step or a limit holds its value until its next point
TIME_LABEL = "time (ms)"
RUN_TIME = "run"  # the zoom group of charts over the whole run or schedule
_FEWEST_POINTS, _MOST_POINTS = 48, 2000


class Mark(NamedTuple):
    """One of the experiment's events."""

    time: float  # ms
    text: str


@dataclass(frozen=True)
class Series:
    label: str
    x: list[float]
    y: list[float | None]  # None breaks the line
    style: Style = "line"
    colour: int | None = None  # None for grey
    low: list[float | None] | None = None  # the ends of error bars
    high: list[float | None] | None = None
    thinned: bool = False
    names: Sequence[str] = ()  # of each point, such as its seed
    bounds: Sequence[bool] = ()  # whether each point is only a lower bound


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    note: str = ""
    ticks: list[tuple[float, str]] = field(default_factory=list)  # of x; none for round numbers
    log_x: bool = False
    from_zero: bool = True  # of y
    zoom_group: str = ""  # charts of one group zoom together; those of none do not zoom
    of_jobs: bool = False  # its series are jobs, so a page can bring out the chosen one
    marks: Sequence[Mark] = ()  # for a paper. The page has them once, for all its charts


class Bar(NamedTuple):
    kind: str
    start: float
    end: float
    share: float  # of its span that was spent so: below 1 only where steps were merged
    text: str


@dataclass(frozen=True)
class Lane:
    label: str
    group: str
    bars: list[Bar]


@dataclass(frozen=True)
class Timeline:
    """Bars in lanes. With an `x_label` of its own, their axis need not be a time."""

    name: str
    title: str
    lanes: list[Lane]
    note: str = ""
    unit: str = "ms"  # of its bars' ends
    zoom_group: str = RUN_TIME
    x_label: str = ""
    marks: Sequence[Mark] = ()


class Node(NamedTuple):
    name: str
    x: float  # 0 to 1
    y: float  # 0 for hosts, and 1 more for each tier


class Arm(NamedTuple):
    """One direction of a cable, drawn from its sender to the cable's middle."""

    port: str
    load: float
    x: tuple[float, float]
    y: tuple[float, float]


@dataclass(frozen=True)
class Map:
    name: str
    title: str
    nodes: list[Node]
    arms: list[Arm]
    top_load: float  # the end of the colour scale
    note: str = ""


Chart = Plot | Timeline | Map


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
    if len(y) <= 2:
        return x, y
    needed = np.concatenate([[True], (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:]), [True]])
    return x[needed], y[needed]


def make_series(label: str, x: Array, y: Array, style: Style, colour: int | None, most: int) -> Series:
    if style in ("line", "step"):
        x, y = corners(x, y)
    kept = thin(x, y, most)
    return Series(
        label, x[kept].round(6).tolist(), rounded(y[kept].tolist()), style, colour, thinned=len(kept) < len(x)
    )


def cdf(label: str, values: Array, colour: int, most: int, total: int | None = None) -> Series:
    """The percentage that is at most each value. With a `total` above their number, it stays below 100."""
    ordered = np.sort(values)
    # Evenly by rank, and more finely in the tail, which is what a CDF is read for.
    from_top = np.concatenate([np.linspace(1, len(values), most // 2), np.geomspace(1, len(values), most // 2)])
    kept = ordered if len(values) <= most else ordered[len(values) - from_top.round().astype(int)]
    places = np.unique(kept)
    shares = 100 * np.searchsorted(ordered, places, "right") / (total or len(values))
    x = [float(f"{place:.6g}") for place in places.tolist()]
    return Series(label, [x[0], *x], [0, *rounded(shares)], "step", colour, thinned=len(values) > most)


def rounded(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]


def thinning_note(series: Iterable[Series]) -> str:
    if any(item.thinned for item in series):
        return " Thinned, keeping the highest and lowest point of each stretch."
    return ""


def cdf_note(series: Iterable[Series]) -> str:
    if any(item.thinned for item in series):
        return " Thinned: a curve is exact at its steps, and low between them."
    return ""
