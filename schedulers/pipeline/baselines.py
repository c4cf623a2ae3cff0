"""The fixed schedules. Each gives every stage's order, for the most passes that each stage can hold."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from trainbed.workloads.pipeline import Order, Pass, Work

Baseline = Callable[[Sequence[int], int, int], list[Order]]  # of limits, microbatches and chunks


def gpipe(limits: Sequence[int], microbatches: int, chunks: int) -> list[Order]:
    """All forwards, then all backwards; under a limit, in rounds of that many microbatches."""
    size = min(limits)
    rounds = [range(first, min(first + size, microbatches)) for first in range(0, microbatches, size)]
    order = [Pass(work, number) for batch in rounds for work in (Work.FORWARD, Work.BACKWARD) for number in batch]
    return [order] * len(limits)


def one_forward_one_backward(limits: Sequence[int], microbatches: int, chunks: int) -> list[Order]:
    """A stage fills up to its distance from the end, and then alternates."""
    forwards, backwards = _passes(Work.FORWARD, microbatches), _passes(Work.BACKWARD, microbatches)
    return [_alternate(forwards, backwards, depth) for depth in _depths(limits)]


def zero_bubble(limits: Sequence[int], microbatches: int, chunks: int) -> list[Order]:
    """ZB-H1: 1F1B in which stage s puts off the weights' half of each backward pass by s microbatches."""
    orders: list[Order] = []
    weights, depths = _passes(Work.WEIGHTS, microbatches), _depths(limits)
    for stage, plain in enumerate(one_forward_one_backward(limits, microbatches, chunks)):
        spare_room = limits[stage] - min(depths[stage], microbatches)
        order, lag = [], min(stage, spare_room, microbatches)
        for item in plain:
            order.append(item)
            if item.work is Work.BACKWARD and item.microbatch >= lag:
                order.append(weights[item.microbatch - lag])
        orders.append(order + weights[microbatches - lag :])
    return orders


def interleaved(limits: Sequence[int], microbatches: int, chunks: int) -> list[Order]:
    """Megatron-LM's: as many microbatches as stages go through each chunk in turn. Its depth is not adjustable."""
    stages = len(limits)
    groups = [range(first, first + stages) for first in range(0, microbatches, stages)]
    forwards = [Pass(Work.FORWARD, number, chunk) for group in groups for chunk in range(chunks) for number in group]
    backwards = [Pass(Work.BACKWARD, number, chunks - 1 - chunk) for _, number, chunk in forwards]
    return [_alternate(forwards, backwards, interleaved_depth(stage, stages, chunks)) for stage in range(stages)]


def interleaved_depth(stage: int, stages: int, chunks: int) -> int:
    return 2 * (stages - stage - 1) + (chunks - 1) * stages + 1


BASELINES: dict[str, Baseline] = {
    "gpipe": gpipe,
    "1f1b": one_forward_one_backward,
    "interleaved": interleaved,
    "zero-bubble": zero_bubble,
}


def _depths(limits: Sequence[int]) -> list[int]:
    """A stage that went deeper than the one before would wait for a forward that never comes."""
    return list(accumulate((min(limit, len(limits) - stage) for stage, limit in enumerate(limits)), min))


def _passes(work: Work, microbatches: int) -> list[Pass]:
    return [Pass(work, number) for number in range(microbatches)]


def _alternate(forwards: list[Pass], backwards: list[Pass], depth: int) -> Order:
    order = forwards[:depth]
    for index, backward in enumerate(backwards):
        order += [backward, *forwards[index + depth : index + depth + 1]]
    return order
