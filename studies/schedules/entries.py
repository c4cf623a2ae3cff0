"""A scheduled job as an entry of an experiment's `jobs`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainbed.core.units import MICROSECOND, SECOND, format_size, format_time
from trainbed.experiment.jobs.base import LONGEST_NAME
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.schedule import Segment
from trainbed.schedulers.cluster.speeds import Iteration
from trainbed.workloads.program import ELEMENT_BYTES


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
