"""Sharded data parallelism: ZeRO's three stages, of which the third is FSDP."""

import re
from collections.abc import Sequence
from itertools import groupby

from trainbed.workloads.program import Kind, Program, Step
from trainbed.workloads.training import USUAL_BUCKET, TrainingStep, assign_buckets, ddp_buckets

_BLOCK = re.compile(r".*?\.\d+\.")  # as in "blocks.3." or "layer2.0."


def zero_program(training: TrainingStep, ranks: int, bucket: int | None, scatters: bool) -> Program:
    """Stage 1, or if it `scatters` gradients stage 2. Each rank updates its shard, and then gathers the others."""
    steps, gathers = [Step(Kind.COMPUTE, "forward", duration=training.forward)], []
    for number, gradients in enumerate(ddp_buckets(training, bucket)):
        elements = sum(gradient.elements for gradient in gradients)
        kind, shards = (Kind.REDUCE_SCATTER, ranks) if scatters else (Kind.ALLREDUCE, 1)
        steps.append(Step(Kind.COMPUTE, f"backward {number}", duration=sum(gradient.wait for gradient in gradients)))
        steps.append(_collective(kind, f"bucket {number}", elements, shards, training))
        gathers.append(_collective(Kind.ALLGATHER, f"parameters {number}", elements, ranks, training))
    return *steps, _optimizer(training, ranks, len(steps) - 1), *reversed(gathers)


def fsdp_program(training: TrainingStep, ranks: int, units: Sequence[range], prefetch: int) -> Program:
    """Each unit is gathered for its forward pass and again for its backward one, `prefetch` units ahead."""
    sizes = [sum(training.layers[layer].elements for layer in unit) for unit in units]
    forward = [sum(training.layers[layer].forward for layer in unit) for unit in units]
    backward = [0] * len(units)
    owners = {layer: number for number, unit in enumerate(units) for layer in unit}
    for gradient in training.gradients:
        backward[owners[gradient.layer]] += gradient.wait
    steps: list[Step] = []
    numbers = range(len(units))
    for name, order, times in ("forward", numbers, forward), ("backward", numbers[::-1], backward):
        gathers: list[int] = []
        for position, unit in enumerate(order):
            for ahead in order[len(gathers) : position + prefetch + 1]:
                gathers.append(len(steps))
                steps.append(_collective(Kind.ALLGATHER, f"parameters {ahead}", sizes[ahead], ranks, training))
            steps.append(Step(Kind.COMPUTE, f"{name} {unit}", (gathers[position],), times[unit]))
            if name == "backward":
                steps.append(_collective(Kind.REDUCE_SCATTER, f"gradients {unit}", sizes[unit], ranks, training))
    return *steps, _optimizer(training, ranks, len(steps) - 1)


def fsdp_units(training: TrainingStep, size: int | None) -> list[range]:
    """Runs of layers: a numbered block each, or without blocks or with a `size`, as many as reach that size."""
    blocks = [match and match[0] for match in (_BLOCK.match(layer.name) for layer in training.layers)]
    if size or not any(blocks):
        sizes = [layer.elements * training.element_bytes for layer in training.layers]
        spans = assign_buckets(sizes, size or USUAL_BUCKET)
    else:
        runs = (list(run) for _, run in groupby(range(len(blocks)), key=blocks.__getitem__))
        spans = [range(run[0], run[-1] + 1) for run in runs]
    # Layers without parameters of their own, as a tied head, go with the unit before.
    starts = [span.start for span in spans if any(training.layers[layer].elements for layer in span)][1:]
    return list(map(range, [0, *starts], [*starts, len(blocks)]))


def _collective(kind: Kind, label: str, elements: int, shards: int, training: TrainingStep) -> Step:
    """Padded to equal shards."""
    return Step(kind, label, bytes=(elements + -elements % shards) * training.element_bytes, dtype=training.dtype)


def _optimizer(training: TrainingStep, ranks: int, last_sum: int) -> Step:
    return Step(Kind.COMPUTE, "optimizer", (last_sum,), training.optimizer // ranks)
