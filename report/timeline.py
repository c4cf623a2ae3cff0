"""Each rank's compute and transfers over time, from any table with the columns of steps.csv."""

import math
from collections.abc import Mapping

import numpy as np
import pandas
from pandas import DataFrame

from trainbed.report.charts import Array, Bar, Lane, Timeline

COMPUTE, BACKWARD, TRANSFER = "compute", "backward", "transfer"
_MOST_LANES, _MOST_BARS = 64, 12_000
_MERGED_SPANS = 100
_EXACT_ITERATIONS = 4


def activities(steps: DataFrame) -> DataFrame:
    """Compute steps and collectives as they are, and each send lasting until its receive has ended.

    Neither end of a message shows its travel: a send ends once it is in the socket, and a receive is posted early.
    """
    keys = ["job", "iteration", "rank", "peer", "label"]
    sends = steps[steps.kind == "send"].sort_values("start_s", kind="stable")
    # A script's receive from any rank does not say whose message it took.
    arrivals = steps[(steps.kind == "receive") & steps.peer.notna()].sort_values("end_s", kind="stable")
    arrivals = arrivals.assign(rank=arrivals.peer, peer=arrivals["rank"]).astype({"rank": int, "peer": float})
    sends, arrivals = (side.assign(turn=side.groupby(keys).cumcount()) for side in (sends, arrivals))
    messages = sends.drop(columns="end_s").merge(arrivals[[*keys, "turn", "end_s"]], on=[*keys, "turn"])
    rest = steps[~steps.kind.isin(["send", "receive", "iteration"])]
    both = pandas.concat([rest, messages[list(steps.columns)]]) if len(messages) else rest
    return both[both.end_s > both.start_s].sort_values("start_s", kind="stable")


def shown_activities(steps: DataFrame) -> DataFrame:
    """With the kind of bar that each gets."""
    rows = activities(steps)
    shown = np.where(rows.label.str.startswith(("B", "W")), BACKWARD, COMPUTE)
    return rows.assign(shown=np.where(rows.kind == "compute", shown, TRANSFER))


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
        f"Only the first {_MOST_LANES} of {len(jobs)} jobs are shown." * (len(jobs) > _MOST_LANES),
        f"At most {each} of a job's ranks are shown: those that computed longest."
        * any(len(own) > each for own in all_ranks.values()),
        "Steps are merged into pale bars, whose height is the share of time. As far as there is room, a job's longest "
        "iterations and its first are left as they were." * merged,
    ]
    return Timeline("timeline", "Compute and transfer", lanes, " ".join(filter(None, notes)))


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
        to = "" if math.isnan(peer) else f" {'from' if kind in ('broadcast', 'scatter') else 'to'} rank {peer:.0f}"
        return f"{kind}{' ' * bool(label)}{label}{to}, iteration {iteration}"

    columns = (rows[name].tolist() for name in ("shown", "start_s", "end_s", "kind", "label", "iteration", "peer"))
    return [
        Bar(shown, round(1000 * start, 6), round(1000 * end, 6), 1, text(*about))
        for shown, start, end, *about in zip(*columns, strict=True)
    ]


def _condensed(rows: DataFrame, telling: list[int], most: int) -> list[Bar]:
    sizes = rows.iteration.value_counts().reindex(telling, fill_value=0)
    is_exact = rows.iteration.isin(sizes.index[sizes.cumsum() <= most // 3]).to_numpy()
    exact, rest = rows[is_exact], rows[~is_exact]
    holes = exact.groupby("iteration").agg(start=("start_s", "min"), end=("end_s", "max")).to_numpy()
    spans = np.linspace(rows.start_s.min(), rows.end_s.max(), min(most // 3, _MERGED_SPANS) + 1)
    edges = np.unique(np.concatenate([spans, holes.ravel()]))
    bars, times = [], (1000 * edges).round(6).tolist()
    for kind, own in ((COMPUTE, rest[rest.shown != TRANSFER]), (TRANSFER, rest[rest.shown == TRANSFER])):
        shares = np.diff(_time_covered(own.start_s.to_numpy(), own.end_s.to_numpy(), edges)) / np.diff(edges)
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
