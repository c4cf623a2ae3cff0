"""Which steps of a program share a buffer, so that a rank's memory follows what it has in flight."""

from dataclasses import dataclass, field

from trainbed.workloads.program import Kind, Program, Step

_RING_SCRATCH = 2 << 20  # gloo's two segments
_KEPT_BY_MALLOC = 32 << 20  # a freed block up to this size stays with the thread that used it


@dataclass
class Buffers:
    sizes: list[int] = field(default_factory=list)
    of_step: dict[int, int] = field(default_factory=dict)  # from an index of the program to one of `sizes`

    def add(self) -> int:
        self.sizes.append(0)
        return len(self.sizes) - 1

    def lend(self, buffer: int, index: int, size: int) -> None:
        self.of_step[index], self.sizes[buffer] = buffer, max(self.sizes[buffer], size)


def assign_buffers(program: Program, ranks: int) -> Buffers:
    """A group's collectives take turns in one. A receive takes over from one that has ended before it is posted."""
    buffers = Buffers()
    of_lane: dict[object, int] = {}
    posted: dict[object, list[int]] = {}  # by lane, the receives that may not have ended
    free: list[int] = []
    for index, step in enumerate(program):
        for needed in step.needs:
            waiting = posted.get(program[needed].lane, [])
            while waiting and waiting[0] <= needed:
                free.append(buffers.of_step[waiting.pop(0)])
        if step.kind.is_collective:
            if step.thread not in of_lane:
                of_lane[step.thread] = buffers.add()
            tensors = 2 if step.kind is Kind.ALLTOALL else 1  # the others work in place
            buffers.lend(of_lane[step.thread], index, tensors * step.whole_bytes(ranks))
        elif step.kind is Kind.RECEIVE:
            if step.ahead:  # so never free
                buffers.lend(buffers.add(), index, step.most_bytes)
                continue
            free.sort(key=lambda buffer: -abs(buffers.sizes[buffer] - step.bytes))
            buffers.lend(free.pop() if free else buffers.add(), index, step.most_bytes)
            posted.setdefault(step.lane, []).append(index)
    return buffers


def rank_memory(program: Program, ranks: int) -> int:
    """Its buffers, the one tensor that all its sends read from, and what gloo allocates during a collective."""
    scratch: dict[object, int] = {}
    for step in program:
        if step.kind.is_collective:
            scratch[step.thread] = max(scratch.get(step.thread, 0), _gloo_scratch(step))
    outgoing = max((step.most_bytes for step in program if step.kind is Kind.SEND), default=0)
    return sum(assign_buffers(program, ranks).sizes) + outgoing + sum(scratch.values())


def _gloo_scratch(step: Step) -> int:
    if step.kind in (Kind.ALLGATHER, Kind.REDUCE_SCATTER):  # both work on a copy of the whole tensor
        return step.bytes + min(step.bytes, _KEPT_BY_MALLOC)
    return min(step.bytes, _RING_SCRATCH) if step.kind is Kind.ALLREDUCE else 0
