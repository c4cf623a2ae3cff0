"""The policies that give each job its GPUs to itself."""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.shortest_first import ShortestFirst
from trainbed.schedulers.cluster.state import ClusterState


class Fifo(Policy):
    """In order of arrival. No job passes one that waits."""

    def __init__(self) -> None:
        self._queue: deque[Job] = deque()

    def schedule(self, state: ClusterState) -> None:
        self._queue.extend(state.arrived)
        while self._queue and self._queue[0].gpus <= state.free_count():
            state.start(self._queue.popleft())


class Sjf(Policy):
    """The shortest waiting job that fits."""

    def __init__(self) -> None:
        self._queue = ShortestFirst()

    def schedule(self, state: ClusterState) -> None:
        def start(job: Job, length: float, kind: Hashable) -> bool:
            state.start(job)
            return True

        for job in state.arrived:
            self._queue.add(job, state.seconds_left(job), job.gpus)
        self._queue.offer(start, state.free_count)


class Tiresias(Policy):
    """Least attained GPU-time, in queues. A job preempts those of later queues, and never knows a duration.

    A job leaves the first queue after `threshold` GPU-seconds, and each later threshold is `growth` times the last.
    """

    def __init__(self, threshold: float = 3600.0, growth: float = 4.0) -> None:
        self._threshold, self._growth = threshold, growth
        self._order: dict[Job, int] = {}
        self._level: dict[Job, int] = {}
        self._running: defaultdict[int, dict[Job, None]] = defaultdict(dict)
        self._held: defaultdict[int, int] = defaultdict(int)
        self._waiting: dict[int, dict[int, list[tuple[int, Job]]]] = {}  # by level and GPUs
        self._demotions: list[tuple[float, int, Job]] = []  # a heap, by time and then by order
        self._demotion_s: dict[Job, float] = {}

    def schedule(self, state: ClusterState) -> None:
        for job in state.ended:
            self._mark_stopped(job)
        for job in state.arrived:
            self._order[job], self._level[job] = len(self._order), 0
            self._enqueue(job)
        while self._demotions and self._demotions[0][0] <= state.now:
            time_s, _, job = heapq.heappop(self._demotions)
            if state.is_running(job) and self._demotion_s[job] == time_s:
                self._mark_stopped(job)
                self._level[job] += 1
                self._mark_running(job)
                self._schedule_demotion(state, job)
        stops, starts = self._plan(state.free_count())
        for job in stops:
            state.stop(job)
        for job in starts:
            state.start(job)
            self._schedule_demotion(state, job)

    def describe_queues(self) -> str:
        first, second, third = (f"{self._threshold * self._growth**level / 3600:.3g}" for level in range(3))
        return f"Tiresias is assumed to move a job down a queue after {first}, {second}, {third}, ... GPU-hours."

    def _plan(self, free: int) -> tuple[dict[Job, None], list[Job]]:
        """Planned before it is done, so that a job which is pushed out and finds room again is never stopped."""
        stops: dict[Job, None] = {}
        starts: list[Job] = []
        level = -1
        while later := [other for other, by_size in self._waiting.items() if other > level and by_size]:
            level = min(later)
            by_size = self._waiting[level]
            room = free + sum(held for other, held in self._held.items() if other > level)
            while heads := [heap[0] for gpus, heap in by_size.items() if gpus <= room]:
                _, job = min(heads)
                heapq.heappop(by_size[job.gpus])
                if not by_size[job.gpus]:
                    del by_size[job.gpus]
                while free < job.gpus:
                    last_level = max(other for other, held in self._held.items() if held)
                    victim = next(reversed(self._running[last_level]))
                    self._mark_stopped(victim)
                    self._enqueue(victim)
                    stops[victim] = None
                    free += victim.gpus
                free, room = free - job.gpus, room - job.gpus
                self._mark_running(job)
                if job in stops:
                    del stops[job]
                else:
                    starts.append(job)
        return stops, starts

    def _enqueue(self, job: Job) -> None:
        heap = self._waiting.setdefault(self._level[job], {}).setdefault(job.gpus, [])
        heapq.heappush(heap, (self._order[job], job))

    def _mark_running(self, job: Job) -> None:
        self._running[self._level[job]][job] = None
        self._held[self._level[job]] += job.gpus

    def _mark_stopped(self, job: Job) -> None:
        del self._running[self._level[job]][job]
        self._held[self._level[job]] -= job.gpus

    def _schedule_demotion(self, state: ClusterState, job: Job) -> None:
        to_go = self._threshold * self._growth ** self._level[job] - state.gpu_seconds(job)
        time_s = self._demotion_s[job] = state.now + max(to_go / job.gpus, 1e-3)
        if time_s < (state.expected_end(job) or 0):
            heapq.heappush(self._demotions, (time_s, self._order[job], job))
            state.wake_at(time_s)
