"""Crux: paths and fixed priorities by GPU intensity, chosen anew whenever a job has been profiled or has ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from statistics import mean
from typing import Annotated

from annotated_types import Ge, Le

from trainbed.controller.schemes.balancing import PathChooser
from trainbed.controller.schemes.baselines import Marking
from trainbed.controller.schemes.crux_ranking import Cycle, merge_levels, priorities
from trainbed.controller.schemes.profiles import Iteration, Profiling
from trainbed.controller.schemes.traffic import Link, link_times
from trainbed.core.decisions import Decision, SetQueue
from trainbed.core.events import JobEnded
from trainbed.core.scheme import MAX_QUEUES, Cluster, Queue

_PROFILED_ITERATIONS = 3


class Crux(Profiling):
    class Parameters(Marking.Parameters):
        levels: Annotated[int, Ge(1), Le(MAX_QUEUES)] = MAX_QUEUES
        correction: bool = True
        choose_paths: bool = True

    parameters: Parameters

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.queues = [Queue(level) for level in range(self.parameters.levels)]
        self._paths = PathChooser(cluster)
        self._profiles: dict[str, Iteration] = {}
        self._computes: dict[str, list[float]] = defaultdict(list)
        self._levels = dict.fromkeys(cluster.jobs, 0)

    def learn(self, job: str, iteration: Iteration) -> Iterator[Decision]:
        if len(self._computes[job]) < _PROFILED_ITERATIONS:
            self._profiles[job] = iteration
            self._computes[job].append(iteration.compute)
            if len(self._computes[job]) in (1, _PROFILED_ITERATIONS):
                yield from self._schedule()

    def on_job_ended(self, event: JobEnded) -> Iterator[Decision]:
        self._paths.remove(event.job)
        self._profiles.pop(event.job, None)
        if self._profiles:
            yield from self._schedule()

    def _schedule(self) -> Iterator[Decision]:
        if self.parameters.choose_paths:
            yield from self._choose_paths()
        cycles = {job: self._cycle(job) for job in self._profiles}
        scores = {job: cycle.intensity for job, cycle in cycles.items()}
        if self.parameters.correction:
            scores = priorities(cycles, max(cycles, key=lambda job: self._profiles[job].volumes.total()))
        order = sorted(scores, key=lambda job: -scores[job])
        links = {job: self._link_times(job).keys() for job in order}
        edges = {
            (high, low): cycles[high].intensity for high, low in combinations(order, 2) if links[high] & links[low]
        }
        for job, level in merge_levels(order, edges, self.parameters.levels).items():
            if level != self._levels[job]:
                self._levels[job] = level
                yield SetQueue(job, level)

    def _choose_paths(self) -> Iterator[Decision]:
        cycles = {job: self._cycle(job) for job in self._profiles}
        for job in cycles:
            self._paths.remove(job)
        for job in sorted(cycles, key=lambda job: -cycles[job].intensity):
            period = cycles[job].compute + cycles[job].transfer
            self._paths.place(job, {pair: 8 * size / period for pair, size in self._profiles[job].volumes.items()})
        yield from self._paths.changes()

    def _link_times(self, job: str) -> dict[Link, float]:
        return link_times(self.cluster, self._profiles[job].volumes, self._paths.paths[job])

    def _cycle(self, job: str) -> Cycle:
        profile, compute = self._profiles[job], mean(self._computes[job])
        overlap = min(profile.overlap if profile.collective else max(compute - profile.quiet, 0), compute)
        return Cycle(len(profile.ranks), compute, max(self._link_times(job).values()), overlap)
