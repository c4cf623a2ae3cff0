"""One moment of a schedule: which jobs train across nodes then, and which send nothing."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from trainbed.core.errors import InputError, suggest
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.schedule import Outcome, Schedule, Segment
from trainbed.studies.schedules.entries import Placed, spans_nodes

_NO_TRAFFIC = "so nothing would cross the network"
_ROUNDING_S = 1e-6  # a stretch this short is an artefact of floating point


@dataclass(frozen=True)
class Moment:
    policy: str
    pool: Pool
    time_s: float
    placed: tuple[Placed, ...]
    offsets_s: tuple[float, ...]  # of each placed job: until its next iteration begins
    on_one_node: tuple[str, ...]
    restarting: tuple[str, ...]
    beside_left_out: tuple[str, ...] = ()  # placed jobs that share GPUs with one of those two kinds


def find_moment(schedule: Schedule, time_s: float | None = None, cluster: str | None = None) -> Moment:
    """Without a time, the busiest. Of several pools, the one that is busiest then: no job spans two."""
    pools = _pools(schedule, cluster)
    busiest = max(((*_busiest(schedule, pool), pool) for pool in pools), key=lambda found: found[0])
    if not busiest[0]:
        raise InputError(
            f"under '{schedule.policy}' no job ever trains on more than one node, {_NO_TRAFFIC}. "
            "Use smaller nodes, or a trace with larger jobs."
        )
    if time_s is None:
        return _moment(schedule, busiest[2], busiest[1])
    moment = max((_moment(schedule, pool, time_s) for pool in pools), key=lambda m: sum(len(p.nodes) for p in m.placed))
    if not moment.placed:
        raise InputError(
            f"at {time_s:,.0f} s under '{schedule.policy}' no job trains on more than one node, {_NO_TRAFFIC}. "
            f"Leave out --at for the busiest moment, which is at {busiest[1]:,.0f} s."
        )
    return moment


def _pools(schedule: Schedule, cluster: str | None) -> list[Pool]:
    pools = [pool for pool in schedule.pools if cluster in (None, pool.cluster)]
    if not pools:
        names = list(dict.fromkeys(pool.cluster for pool in schedule.pools))
        raise InputError(f"--export-cluster {cluster}: there is no such cluster. {suggest(str(cluster), names)}")
    return pools


def _is_in(segment: Segment, pool: Pool) -> bool:
    return segment.cluster == pool.cluster and segment.gpu_type == pool.gpu_type


def _busiest(schedule: Schedule, pool: Pool) -> tuple[int, float]:
    """The most ranks that train in jobs across nodes, and the middle of the longest stretch with that many."""
    changes: dict[float, int] = defaultdict(int)
    for segment in (segment for outcome in schedule.outcomes for segment in outcome.segments):
        trains_from = segment.start_s + segment.overhead_s
        if _is_in(segment, pool) and trains_from < segment.end_s and spans_nodes(pool, segment.gpus):
            changes[trains_from] += len(segment.gpus)
            changes[segment.end_s] -= len(segment.gpus)
    best, ranks = (0, 0.0, 0.0), 0
    for start, end in pairwise(sorted(changes)):
        ranks += changes[start]
        if end - start > _ROUNDING_S:
            best = max(best, (ranks, end - start, (start + end) / 2))
    return best[0], best[2]


def _moment(schedule: Schedule, pool: Pool, time_s: float) -> Moment:
    placed, offsets, on_one_node, restarting = [], [], [], []
    partners: dict[str, tuple[str, ...]] = {}
    for outcome in schedule.outcomes:
        for segment in (s for s in outcome.segments if s.start_s <= time_s < s.end_s and _is_in(s, pool)):
            if not spans_nodes(pool, segment.gpus):
                on_one_node.append(outcome.job.name)
            elif time_s < segment.start_s + segment.overhead_s:
                restarting.append(outcome.job.name)
            else:
                placed.append(Placed.during(outcome.job, pool, segment))
                offsets.append(_until_next_iteration(outcome, segment, time_s))
                partners[outcome.job.name] = segment.partners
    beside = tuple(name for name, others in partners.items() if not partners.keys() >= set(others))
    return Moment(
        schedule.policy, pool, time_s, tuple(placed), tuple(offsets), tuple(on_one_node), tuple(restarting), beside
    )


def _until_next_iteration(outcome: Outcome, segment: Segment, time_s: float) -> float:
    done = sum(earlier.iterations for earlier in outcome.segments if earlier.end_s <= time_s)
    done += (time_s - segment.start_s - segment.overhead_s) * segment.iterations_per_s
    return (math.ceil(done) - done) / segment.iterations_per_s
