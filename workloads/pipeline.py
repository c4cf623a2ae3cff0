"""Pipeline schedules, and their compilation to programs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainbed.workloads.program import Kind, Program, Step


class Pass(NamedTuple):
    forward: bool
    microbatch: int

    @property
    def label(self) -> str:
        return f"{'F' if self.forward else 'B'}{self.microbatch}"

    @property
    def tag(self) -> int:
        return 2 * self.microbatch + self.forward


def gpipe(stage: int, stages: int, microbatches: int, in_flight: int) -> list[Pass]:
    """All forwards, then all backwards; under a cap, in rounds of that many microbatches."""
    rounds = [range(first, min(first + in_flight, microbatches)) for first in range(0, microbatches, in_flight)]
    return [Pass(forward, microbatch) for batch in rounds for forward in (True, False) for microbatch in batch]


def one_forward_one_backward(stage: int, stages: int, microbatches: int, in_flight: int) -> list[Pass]:
    """A stage fills up to its distance from the end, and then alternates."""
    depth = min(stages - stage, in_flight, microbatches)
    order = [Pass(True, microbatch) for microbatch in range(depth)]
    for microbatch in range(microbatches):
        order.append(Pass(False, microbatch))
        if microbatch + depth < microbatches:
            order.append(Pass(True, microbatch + depth))
    return order


SCHEDULES: dict[str, Callable[[int, int, int, int], list[Pass]]] = {"gpipe": gpipe, "1f1b": one_forward_one_backward}


def compile_pipeline(
    orders: Sequence[Sequence[Pass]], forward: int, backward: int, activation: int
) -> tuple[Program, ...]:
    """Derive each stage's sends and receives from the order of its passes."""
    programs = []
    for stage, order in enumerate(orders):
        steps: list[Step] = []
        inputs: dict[Pass, tuple[int, ...]] = {}
        # gloo sends nothing until the receive is posted, so a late one would add a round trip and stop the overlap.
        for item in order:
            source = stage - 1 if item.forward else stage + 1
            if 0 <= source < len(orders):
                inputs[item] = (len(steps),)
                steps.append(Step(Kind.RECEIVE, item.label, bytes=activation, peer=source, tag=item.tag))
        for item in order:
            steps.append(Step(Kind.COMPUTE, item.label, inputs.get(item, ()), forward if item.forward else backward))
            target = stage + 1 if item.forward else stage - 1
            if 0 <= target < len(orders):
                steps.append(Step(Kind.SEND, item.label, bytes=activation, peer=target, tag=item.tag))
        programs.append(tuple(steps))
    return tuple(programs)
