"""What a scheme is told of a job's backward pass, and the all-reduces that it may ask for in place of DDP's buckets."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class GradientInfo:
    bytes: int
    layer: int  # 0 is the front one, which the next forward pass needs first
    ready: float  # seconds after the backward pass began, without jitter


@dataclass(frozen=True)
class BackwardPass:
    """At full size, whatever the `scale`."""

    job: str
    gradients: Sequence[GradientInfo]  # in the order that they are made
    element_bytes: int
    sum_time: Callable[[int], float]  # an estimate of the seconds that so many bytes take, on an idle network


@dataclass(frozen=True)
class Partition:
    """One all-reduce. It begins once its gradients are made and the partition before it is summed."""

    pieces: Mapping[int, int]  # bytes, by index of `gradients`
    delay: float = 0  # seconds that it takes to release it
    after: int | None = None  # an earlier partition, which must be summed before the release begins


def order_problems(backward: BackwardPass, order: Sequence[object]) -> Iterator[str]:
    """Only the first is sure to make sense."""
    covered: Counter[int] = Counter()
    for number, item in enumerate(order):
        if not isinstance(item, Partition) or not isinstance(item.pieces, Mapping) or not item.pieces:
            yield f"it yields {item!r}. Yield partitions, as in Partition({{0: 4096}})."
            return
        for index, size in item.pieces.items():
            if not isinstance(index, int) or index not in range(len(backward.gradients)):
                yield f"partition {number} has the gradient {index!r}. Use 0 to {len(backward.gradients) - 1}."
            if not isinstance(size, int) or size <= 0 or size % backward.element_bytes:
                yield f"partition {number} has {size!r} bytes. Use a positive multiple of {backward.element_bytes}."
            covered[index] += size
        if item.after is not None and (not isinstance(item.after, int) or item.after not in range(number)):
            yield f"partition {number} comes after {item.after!r}. Name an earlier one, or None."
        if not isinstance(item.delay, int | float) or not 0 <= item.delay <= 3600:
            yield f"partition {number} has the delay {item.delay!r}. Give 0 to 3600 seconds."
    for index, gradient in enumerate(backward.gradients):
        if covered[index] != gradient.bytes:
            yield f"it sums {covered[index]} of the {gradient.bytes} bytes of gradient {index}. Sum each once."
