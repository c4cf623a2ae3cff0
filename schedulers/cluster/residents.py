"""Castor's index of running jobs: which have room for a partner, and when GPUs come free."""

import bisect
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pairing import accumulation_slowdown
from trainbed.schedulers.cluster.state import ClusterState


class Resident(NamedTuple):
    """A running job that has some GPUs to itself."""

    ends_s: float
    first_gpu: int  # no two residents have the same, so it breaks ties
    job: Job
    steps: int
    shape: tuple[int, int]  # its kind and steps
    unshared: list[int]
    slowdown: float  # now, by partners and by accumulation
    slowed_until_s: float


class Residents:
    def __init__(self, gpus: int) -> None:
        self.alone: dict[tuple[int, int], list[Resident]] = {}  # by shape, then by their ends
        self.partly_shared: dict[Job, Resident] = {}
        self.unshared = 0
        self._residents: dict[Job, Resident] = {}
        self._ends: list[dict[Job, float]] = [{} for _ in range(gpus)]  # of each GPU's jobs
        self._free_from = [0.0] * gpus  # ascending
        self._gpus: dict[Job, tuple[int, ...]] = {}

    def free_from(self, count: int) -> float:
        """When so many GPUs are free, if no other job starts."""
        return self._free_from[min(count, len(self._free_from)) - 1]

    def update(self, state: ClusterState, job: Job, kind: int) -> None:
        """After anything that changes a job's GPUs, partners or speed, its end included."""
        self._drop(job)
        ends_s = state.expected_end(job)
        for gpu in self._gpus.pop(job, None) or state.gpus_of(job):
            self._set_end(gpu, job, ends_s)
        if ends_s is None:
            return
        self._gpus[job] = state.gpus_of(job)
        unshared = state.unshared_gpus(job)
        if not unshared:
            return
        partners, steps = state.partners(job), state.steps(job)
        slowdown, until_s = 1.0, 0.0
        if partners:
            slowdown = state.slowdown(job) * accumulation_slowdown(state.world, state.pools[0], job, steps)
            until_s = max(state.expected_end(partner) or 0.0 for partner in partners)
        resident = Resident(ends_s, unshared[0], job, steps, (kind, steps), unshared, slowdown, until_s)
        self._residents[job] = resident
        self.unshared += len(unshared)
        if partners:
            self.partly_shared[job] = resident
        else:
            bisect.insort(self.alone.setdefault(resident.shape, []), resident)

    def _drop(self, job: Job) -> None:
        if resident := self._residents.pop(job, None):
            self.unshared -= len(resident.unshared)
            if not self.partly_shared.pop(job, None):
                alike = self.alone[resident.shape]
                del alike[bisect.bisect_left(alike, (resident.ends_s, resident.first_gpu))]
                if not alike:
                    del self.alone[resident.shape]

    def _set_end(self, gpu: int, job: Job, ends_s: float | None) -> None:
        ends = self._ends[gpu]
        before = max(ends.values(), default=0.0)
        if ends_s is None:
            del ends[job]
        else:
            ends[job] = ends_s
        after = max(ends.values(), default=0.0)
        if after != before:
            del self._free_from[bisect.bisect_left(self._free_from, before)]
            bisect.insort(self._free_from, after)
