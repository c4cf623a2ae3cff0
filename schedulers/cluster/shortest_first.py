"""Waiting jobs, shortest first, in a form that an overloaded cluster does not have to scan."""

import bisect
import heapq
from collections.abc import Callable, Hashable
from itertools import count

from trainbed.schedulers.cluster.jobs import Job

_Entry = tuple[float, int, Hashable, Job]


class ShortestFirst:
    """Jobs of one kind differ only in length, so where the shortest cannot start, the others need not be asked."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, list[_Entry]] = {}
        self._heads: list[_Entry] = []
        self._order = count()

    def add(self, job: Job, length: float, kind: Hashable) -> None:
        entry = length, next(self._order), kind, job
        heap = self._kinds.setdefault(kind, [])
        if not heap or entry < heap[0]:
            if heap:
                del self._heads[bisect.bisect_left(self._heads, heap[0])]
            bisect.insort(self._heads, entry)
        heapq.heappush(heap, entry)

    def offer(self, start: Callable[[Job, float, Hashable], bool], room: Callable[[], int]) -> None:
        """Call `start` for each job in turn that asks for no more GPUs than `room` gives. It says whether it did."""
        index, most, heads = 0, room(), self._heads
        while most and index < len(heads):
            length, _, kind, job = heads[index]
            if job.gpus > most or not start(job, length, kind):
                index += 1
                continue
            most = room()
            del heads[index]
            heap = self._kinds[kind]
            heapq.heappop(heap)
            if heap:
                bisect.insort(heads, heap[0])
