"""A training step whose gradients are summed in a scheme's order, with no barrier before the next forward pass.

An iteration ends when all its steps have. So this one is rotated: a backward pass, and then the next forward pass.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from trainbed.core.gradient_order import Partition
from trainbed.core.units import SECOND
from trainbed.workloads.program import Kind, Program, Step
from trainbed.workloads.training import TrainingStep

_MOST_RELEASES = 16  # under way at once. Each takes a thread


def reordered_program(training: TrainingStep, order: Sequence[Partition]) -> Program:
    steps: list[Step] = []
    sums: list[int] = []  # each partition's step
    awaited = [-1] * len(training.layers)  # each layer's last partition's
    made = 0
    ahead = (number - (-1 if item.after is None else item.after) for number, item in enumerate(order))
    channels = min(max(ahead), _MOST_RELEASES)
    for number, partition in enumerate(order):
        needed = 1 + max(partition.pieces)
        if needed > made:
            steps.append(_backward(training, made, needed))
            made = needed
        gates = () if partition.after is None else (sums[partition.after],)
        if partition.delay:
            delay, channel = round(partition.delay * SECOND), 1 + number % channels
            steps.append(Step(Kind.WAIT, f"release {number}", duration=delay, gates=gates, channel=channel))
            gates = (len(steps) - 1,)
        sums.append(len(steps))
        size = sum(partition.pieces.values())
        steps.append(Step(Kind.ALLREDUCE, f"partition {number}", bytes=size, gates=gates, dtype=training.dtype))
        for index in partition.pieces:
            awaited[training.gradients[index].layer] = sums[-1]
    if made < len(training.gradients):
        steps.append(_backward(training, made, len(training.gradients)))
    return *steps, *_forward(training, awaited)


def _backward(training: TrainingStep, first: int, end: int) -> Step:
    duration = sum(gradient.wait for gradient in training.gradients[first:end])
    return Step(Kind.COMPUTE, f"backward {first}", duration=duration)


def _forward(training: TrainingStep, awaited: Sequence[int]) -> Iterator[Step]:
    """Each layer's share of the optimiser's work comes just before it. Layers that wait for nothing new are merged."""
    totals = [0, *accumulate(layer.elements for layer in training.layers)]
    updated = [training.optimizer * total // max(totals[-1], 1) for total in totals]
    for latest, members in groupby(enumerate(accumulate(awaited, max)), key=lambda item: item[1]):
        layers = [layer for layer, _ in members]
        needs: tuple[int, ...] = (latest,) if latest >= 0 else ()
        update = updated[layers[-1] + 1] - updated[layers[0]]
        if update:
            yield Step(Kind.COMPUTE, f"optimizer {layers[0]}", needs, update)
        yield Step(Kind.COMPUTE, f"forward {layers[0]}", needs, sum(training.layers[i].forward for i in layers))
