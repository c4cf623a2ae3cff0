"""ByteScheduler (Peng et al., SOSP 2019): inside each job, the front layers' gradients overtake the others."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush

from trainbed.controller.schemes.baselines import Marking
from trainbed.core.errors import InputError
from trainbed.core.gradient_order import BackwardPass, Partition
from trainbed.core.parameters import Bytes

_LEAST_PARTITION = 4  # bytes: one number
_MOST_PARTITIONS = 20_000


class ByteScheduler(Marking):
    """DCTCP, with gradients cut into partitions and summed front layer first, within a credit window."""

    class Parameters(Marking.Parameters):
        partition: Bytes = 4_000_000
        credit: Bytes = 16_000_000  # released and not yet summed, and so past overtaking

    parameters: Parameters

    def order_gradients(self, backward: BackwardPass) -> Iterator[Partition]:
        """Plays the paper's scheduler once, on estimated times, so that every rank has the same order."""
        gradients, delay = backward.gradients, self.cluster.control_delay
        partitions = self._cut(backward)
        window = self.parameters.credit // self.parameters.partition
        ready = [gradients[max(pieces)].ready for pieces in partitions]
        unmade = deque(range(len(partitions)))
        waiting: list[tuple[int, int]] = []  # a heap: a partition's front layer, and its number
        ends: list[float] = []  # of the sums so far
        now = end = 0.0
        while unmade or waiting:
            after = len(ends) - window if len(ends) >= window else None  # the sum that frees credit for this one
            if after is not None:
                now = max(now, ends[after])
            if not waiting:
                now = max(now, ready[unmade[0]])
            while unmade and ready[unmade[0]] <= now:
                number = unmade.popleft()
                heappush(waiting, (min(gradients[index].layer for index in partitions[number]), number))
            _, number = heappop(waiting)
            end = max(now + delay, end) + backward.sum_time(sum(partitions[number].values()))
            ends.append(end)
            yield Partition(partitions[number], delay, after)

    def _cut(self, backward: BackwardPass) -> list[dict[int, int]]:
        """Small tensors share a partition, since each of gloo's all-reduces takes several round trips."""
        size, total = self.parameters.partition, sum(gradient.bytes for gradient in backward.gradients)
        least = max(-(-total // _MOST_PARTITIONS), _LEAST_PARTITION)
        if size < least:
            raise InputError(f"a `partition` of {size}B is too small for job '{backward.job}'. Use at least {least}B.")
        if self.parameters.credit < size:
            raise InputError(f"a `credit` of {self.parameters.credit}B lets no partition go. Use at least {size}B.")
        size -= size % backward.element_bytes
        partitions: list[dict[int, int]] = []
        room = 0
        for index, gradient in enumerate(backward.gradients):
            left = gradient.bytes
            while left:
                if not room:
                    partitions.append({})
                    room = size
                partitions[-1][index] = taken = min(left, room)
                left, room = left - taken, room - taken
        return partitions
