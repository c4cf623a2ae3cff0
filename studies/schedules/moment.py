"""One moment of a schedule: which jobs train across nodes then, as entries of `jobs`, and which send nothing."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from trainbed.core.errors import InputError, suggest
from trainbed.core.units import MICROSECOND, SECOND, format_size, format_time
from trainbed.experiment.jobs.base import LONGEST_NAME
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.schedule import Outcome, Schedule, Segment
from trainbed.schedulers.cluster.speeds import Iteration
from trainbed.workloads.program import ELEMENT_BYTES

_NO_TRAFFIC = "so nothing would cross the network"
_ROUNDING_S = 1e-6  # a stretch this short is an artefact of floating point


@dataclass(frozen=True)
class Placed:
    job: Job
    nodes: tuple[int, ...]  # of each of its GPUs
    iteration: Iteration  # as assumed, on GPUs of its own
    slowdown: float = 1.0

    @classmethod
    def on(cls, job: Job, pool: Pool, gpus: Sequence[int], passes: int | None, slowdown: float = 1.0) -> "Placed":
        iteration = job.iteration(pool.gpu_type, len(gpus), passes)
        assert iteration, f"job {job.name} cannot run there"
        return cls(job, tuple(sorted(map(pool.node, gpus))), iteration, slowdown)

    @classmethod
    def during(cls, job: Job, pool: Pool, segment: Segment) -> "Placed":
        placed = cls.on(job, pool, segment.gpus, segment.steps, segment.slowdown)
        pace = 1 / (segment.iterations_per_s * placed.assumed_s)  # 1, unless a World has speeds of its own
        return replace(placed, iteration=placed.iteration.scaled(pace, placed.iteration.source))

    @property
    def assumed_s(self) -> float:
        return self.iteration.seconds * self.slowdown

    def unpaced(self, gpu_type: str) -> Iteration:
        """As a throughput table or the defaults have it, before it is stretched to the trace's duration."""
        iteration = self.job.speeds.iteration(gpu_type, len(self.nodes), self.iteration.steps)
        assert iteration
        return iteration

    def pace(self, gpu_type: str) -> float:
        """The factor on its compute and exchange times. Its bytes have none."""
        return self.iteration.seconds / self.unpaced(gpu_type).seconds

    def entry(self) -> dict[str, Any]:
        """Only compute is taken from the scheduler. Its time for the exchange is left out: packets supply that."""
        parts, size = self.iteration, ELEMENT_BYTES["fp32"]
        hidden = parts.steps * parts.compute + parts.communication - parts.seconds
        return {
            "name": entry_name(self.job.name),
            "kind": "allreduce",
            "hosts": [f"h{node}" for node in self.nodes],
            "bytes": format_size(size * max(round(self.job.gradient_bytes / size), 1)),
            "compute": as_time(parts.compute),
            "overlap": as_time(min(max(hidden, 0), parts.compute)),
            "accumulation": parts.steps,
            "gpu_slowdown": round(self.slowdown, 6),
            "assumed": as_time(self.assumed_s),
        }


def spans_nodes(pool: Pool, gpus: Sequence[int]) -> bool:
    return pool.node(min(gpus)) != pool.node(max(gpus))


def as_time(seconds: float) -> str:
    return format_time(round(seconds * SECOND / MICROSECOND) * MICROSECOND)


def entry_name(name: str) -> str:
    """A trace allows more names than an experiment. Those that it must change stay distinct."""
    if name.isprintable() and 0 < len(name) <= LONGEST_NAME and name == name.strip():
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{''.join(filter(str.isprintable, name)).strip()[: LONGEST_NAME - 9]}-{digest}"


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
