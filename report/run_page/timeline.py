"""Each rank's compute and transfers over time, from any table with the columns of steps.csv."""

import math
from collections.abc import Mapping

import numpy as np
from pandas import DataFrame

from trainbed.report.charts.series import Array
from trainbed.report.charts.timelines import Bar, Lane, Timeline
from trainbed.report.frames import activities

COMPUTE, FORWARD, BACKWARD, TRANSFER = "compute", "forward", "backward", "transfer"
_MOST_LANES, _MOST_BARS = 64, 12_000
_MERGED_SPANS = 100
_EXACT_ITERATIONS = 4


def shown_activities(steps: DataFrame) -> DataFrame:
    """With the kind of bar that each gets."""
    rows = activities(steps)
    labels = rows.label.astype("category")  # so that each distinct one is matched once
    is_forward, is_backward = (labels.str.match(label) for label in (r"F\d|forward", r"[BW]\d|backward"))
    shown = np.select([rows.kind != "compute", is_forward, is_backward], [TRANSFER, FORWARD, BACKWARD], COMPUTE)
    return rows.assign(shown=shown)


def timeline(steps: DataFrame, jobs: list[str], tasks: Mapping[tuple[str, int], str] = {}) -> Timeline:
    """A lane for each rank. Too many ranks are left out, and too many steps merged: the note says so."""
    by_job = dict(iter(shown_activities(steps).groupby("job")))
    jobs = [job for job in jobs if job in by_job]
    iterations = dict(iter(steps[steps.kind == "iteration"].groupby("job")))
    all_ranks = {job: _ranks_by_compute(by_job[job]) for job in jobs[:_MOST_LANES]}
    each = _ranks_each([len(ranks) for ranks in all_ranks.values()])
    ranks = {job: sorted(own[:each]) for job, own in all_ranks.items()}
    bars_each = _MOST_BARS // max(sum(map(len, ranks.values())), 1)
    lanes, merged = [], False
    for job in ranks:
        telling = _telling_iterations(iterations[job]) if job in iterations else []
        for rank in ranks[job]:
            own = by_job[job][by_job[job]["rank"] == rank]
            merged |= len(own) > bars_each
            bars = exact_bars(own) if len(own) <= bars_each else _condensed(own, telling, bars_each)
            lanes.append(Lane(f"{tasks.get((job, rank), '')} {own.host.iloc[0]}".lstrip(), job, bars))
    notes = [
        "A transfer lasts from the start of a send until its data has arrived, or for a whole collective.",
        "A rank's steps are missing for an iteration that it did not finish.",
    ]
    if len(jobs) > _MOST_LANES:
        notes.append(f"Only the first {_MOST_LANES} of {len(jobs)} jobs are shown.")
    if any(len(own) > each for own in all_ranks.values()):
        notes.append(f"At most {each} of a job's ranks are shown: those that computed longest.")
    if merged:
        notes.append(
            "Steps are merged into pale bars, whose height is the share of time. As far as there is room, a job's "
            "longest iterations and its first are left as they were."
        )
    return Timeline("timeline", "Compute and transfer", lanes, " ".join(notes))


def _ranks_by_compute(rows: DataFrame) -> list[int]:
    busy = ((rows.end_s - rows.start_s) * (rows.kind == "compute")).groupby(rows["rank"]).sum().round(9)
    return list(busy.sort_values(ascending=False, kind="stable").index)


def _ranks_each(sizes: list[int]) -> int:
    fits = (most for most in range(_MOST_LANES, 0, -1) if sum(min(size, most) for size in sizes) <= _MOST_LANES)
    return next(fits)


def _telling_iterations(rows: DataFrame) -> list[int]:
    """The longest, the first, and then the next longest."""
    ends = rows.groupby("iteration").end_s.max()
    lengths = ends.diff().fillna(ends.iloc[0] - rows.start_s.min())
    longest = list(lengths.nlargest(_EXACT_ITERATIONS).index)
    return list(dict.fromkeys([longest[0], ends.index[0], *longest]))[:_EXACT_ITERATIONS]


def exact_bars(rows: DataFrame) -> list[Bar]:
    def text(kind: str, label: str, iteration: int, peer: float) -> str:
        step = f"{kind} {label}".rstrip()
        if not math.isnan(peer):
            direction = "from" if kind in ("broadcast", "scatter") else "to"
            step += f" {direction} rank {peer:.0f}"
        return f"{step}, iteration {iteration}"

    columns = (rows[name].tolist() for name in ("shown", "start_s", "end_s", "kind", "label", "iteration", "peer"))
    return [
        Bar(shown, round(1000 * start, 6), round(1000 * end, 6), 1, text(*about))
        for shown, start, end, *about in zip(*columns, strict=True)
    ]


def _condensed(rows: DataFrame, telling: list[int], most: int) -> list[Bar]:
    sizes = rows.iteration.value_counts().reindex(telling, fill_value=0)
    is_exact = rows.iteration.isin(sizes.index[sizes.cumsum() <= most // 3]).to_numpy()
    exact, is_transfer = rows[is_exact], (rows.shown == TRANSFER).to_numpy()
    starts, ends = rows.start_s.to_numpy(), rows.end_s.to_numpy()
    by_iteration = exact.groupby("iteration")
    holes = by_iteration.start_s.min(), by_iteration.end_s.max()
    spans = np.linspace(starts.min(), ends.max(), min(most // 3, _MERGED_SPANS) + 1)
    edges = np.unique(np.concatenate([spans, *holes]))
    bars, times = [], (1000 * edges).round(6).tolist()
    for kind, own in ((COMPUTE, ~is_exact & ~is_transfer), (TRANSFER, ~is_exact & is_transfer)):
        shares = np.diff(_time_covered(starts[own], ends[own], edges)) / np.diff(edges)
        for index in np.flatnonzero(shares > 0.001):
            bars.append(Bar(kind, times[index], times[index + 1], min(round(float(shares[index]), 3), 0.999), ""))
    return bars + exact_bars(exact)


def _time_covered(starts: Array, ends: Array, moments: Array) -> Array:
    """By at least one of the spans, up to each moment. `starts` is sorted."""
    if not len(starts):
        return np.zeros(len(moments))
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, np.append(starts[0], ends[:-1]))
    totals = (ends - starts).cumsum()
    corners = np.column_stack([starts, ends]).ravel(), np.column_stack([totals - (ends - starts), totals]).ravel()
    return np.asarray(np.interp(moments, *corners))
