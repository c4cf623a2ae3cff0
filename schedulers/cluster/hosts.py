"""Castor's index of running jobs: which have room for a partner, and when GPUs come free."""

import bisect
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.state import ClusterState


class Host(NamedTuple):
    """A running job that has some GPUs to itself."""

    ends_s: float
    first_gpu: int  # no two hosts have the same, so it breaks ties
    job: Job
    shape: tuple[int, int]  # its kind and steps
    unshared: list[int]
    slowdown: float  # now, by partners and by accumulation
    slowed_until_s: float


class Hosts:
    def __init__(self, gpus: int) -> None:
        self.alone: dict[tuple[int, int], list[Host]] = {}  # by shape, then by their ends
        self.partly_shared: dict[Job, Host] = {}
        self.unshared = 0
        self._hosts: dict[Job, Host] = {}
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
        if not (unshared := state.unshared_gpus(job)):
            return
        slowdown, until_s = 1.0, 0.0
        if partners := state.partners(job):
            world, pool = state.world, state.pools[0]
            accumulation = world.rate(job, pool, job.gpus) / world.rate(job, pool, job.gpus, state.steps(job))
            slowdown = state.slowdown(job) * accumulation
            until_s = max(state.expected_end(partner) or 0.0 for partner in partners)
        host = self._hosts[job] = Host(ends_s, unshared[0], job, (kind, state.steps(job)), unshared, slowdown, until_s)
        self.unshared += len(unshared)
        if partners:
            self.partly_shared[job] = host
        else:
            bisect.insort(self.alone.setdefault(host.shape, []), host)

    def _drop(self, job: Job) -> None:
        if host := self._hosts.pop(job, None):
            self.unshared -= len(host.unshared)
            if not self.partly_shared.pop(job, None):
                alike = self.alone[host.shape]
                del alike[bisect.bisect_left(alike, host[:2])]
                if not alike:
                    del self.alone[host.shape]

    def _set_end(self, gpu: int, job: Job, ends_s: float | None) -> None:
        ends = self._ends[gpu]
        before = max(ends.values(), default=0.0)
        if ends_s is None:
            del ends[job]
        else:
            ends[job] = ends_s
        if (after := max(ends.values(), default=0.0)) != before:
            del self._free_from[bisect.bisect_left(self._free_from, before)]
            bisect.insort(self._free_from, after)
