"""A pipeline's schedule as data, and its compilation to programs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from trainbed.workloads.program import Kind, Program, Step


class Work(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    WEIGHTS = 2  # the half of a split backward pass that no other stage waits for


class Pass(NamedTuple):
    work: Work
    microbatch: int
    chunk: int = 0

    @property
    def label(self) -> str:
        return f"{'FBW'[self.work]}{self.microbatch}" + (f".{self.chunk}" if self.chunk else "")


class Turn(NamedTuple):
    """The output of one pass, which holds a shared link for `duration`."""

    replica: int
    stage: int
    item: Pass
    duration: int


Order = Sequence[Pass]  # of one stage


@dataclass(frozen=True)
class Schedule:
    orders: Sequence[Sequence[Order]]  # by replica and stage
    splits_backward: bool = False
    turns: Mapping[Hashable, Sequence[Turn]] = field(default_factory=dict)  # by link, in the order of its use


@dataclass(frozen=True)
class Costs:
    """Of one replica, by part. With C chunks on each of S stages, part c * S + s is chunk c of stage s."""

    forward: Sequence[int]
    backward: Sequence[int]
    output: Sequence[int]  # bytes to the next part, and back
    blocks: Sequence[Sequence[int]] = ()  # under tensor parallelism, the output of each of a part's blocks
    waits: Sequence[Sequence[int]] = ()  # by work and part: for the collectives of tensor parallelism

    def duration(self, work: Work, part: int, split: bool) -> int:
        if work is Work.FORWARD:
            return self.forward[part]
        weights = self.backward[part] // 2 if split else 0
        return weights if work is Work.WEIGHTS else self.backward[part] - weights

    def busy(self, work: Work, part: int, split: bool) -> int:
        """How long a pass keeps its stage from the next."""
        return self.duration(work, part, split) + (self.waits[work][part] if self.waits else 0)


_Key = tuple[int, int, Pass]  # replica, stage, pass
_TOKEN_LABEL = "turn"


class _Handover(NamedTuple):
    rank: int
    tag: int


@dataclass
class _Duty:
    """What a send owes to the other users of its link."""

    channel: int
    duration: int
    before: _Handover | None = None
    after: _Handover | None = None


def compile_pipeline(schedule: Schedule, costs: Sequence[Costs]) -> list[Program]:
    """Derive each rank's sends and receives from the order of its passes. Ranks go replica by replica."""
    stages, parts = len(schedule.orders[0]), len(costs[0].forward)
    microbatches = 1 + max(item.microbatch for item in schedule.orders[0][0])
    duties = _duties(schedule, stages, first_tag=2 * parts * microbatches)
    labels = {item: item.label for item in schedule.orders[0][0]}
    programs = []
    for replica, (orders, cost) in enumerate(zip(schedule.orders, costs, strict=True)):
        for stage, order in enumerate(orders):
            mine = {item: duty for item in order if (duty := duties.get((replica, stage, item)))} if duties else {}
            builder = _Builder(replica * stages, stage, stages, cost, labels)
            programs.append(builder.build(order, schedule.splits_backward, mine))
    return programs


def _duties(schedule: Schedule, stages: int, first_tag: int) -> dict[_Key, _Duty]:
    duties: dict[_Key, _Duty] = {}
    tag = first_tag
    for channel, turns in enumerate(schedule.turns.values(), start=1):
        duties |= {turn[:3]: _Duty(channel, turn.duration) for turn in turns}
        for earlier, later in pairwise(turns):
            giver, taker = (turn.replica * stages + turn.stage for turn in (earlier, later))
            if giver != taker:
                duties[earlier[:3]].after, duties[later[:3]].before = _Handover(taker, tag), _Handover(giver, tag)
                tag += 1
    return duties


class _Builder:
    def __init__(self, first_rank: int, stage: int, stages: int, costs: Costs, labels: Mapping[Pass, str]) -> None:
        self._first_rank, self._stage, self._stages, self._costs = first_rank, stage, stages, costs
        self._labels = labels
        self._steps: list[Step] = []
        self._last_wait: dict[int, tuple[int, ...]] = {}  # by channel

    def build(self, order: Order, split: bool, duties: Mapping[Pass, _Duty]) -> Program:
        steps, costs, stages, parts = self._steps, self._costs, self._stages, len(self._costs.forward)
        inputs: dict[Pass, tuple[int, ...]] = {}
        tokens: dict[Pass, tuple[int, ...]] = {}
        # gloo sends nothing until the receive is posted, so a late one would add a round trip and stop the overlap.
        for item in order:
            work, microbatch, chunk = item
            source = chunk * stages + self._stage + (1 if work else -1)
            if work is not Work.WEIGHTS and 0 <= source < parts:
                inputs[item] = (len(steps),)
                size, tag = costs.output[source - work], 2 * (microbatch * parts + source) + work
                steps.append(Step(Kind.RECEIVE, self._labels[item], (), 0, size, self._rank_of(source), tag))
        for item, duty in duties.items():
            if duty.before:
                tokens[item] = (len(steps),)
                steps.append(_token(Kind.RECEIVE, duty.before, duty.channel))
        for item in order:
            work, microbatch, chunk = item
            part, label = chunk * stages + self._stage, self._labels[item]
            steps.append(Step(Kind.COMPUTE, label, inputs.get(item, ()), costs.duration(work, part, split)))
            target = part + (-1 if work else 1)
            if work is not Work.WEIGHTS and 0 <= target < parts:
                size, tag = costs.output[part - work], 2 * (microbatch * parts + part) + work
                send = Step(Kind.SEND, label, (), 0, size, self._rank_of(target), tag)
                if item in duties:
                    self._take_turn(send, duties[item], tokens.get(item))
                else:
                    steps.append(send)
        return tuple(steps)

    def _take_turn(self, send: Step, duty: _Duty, token: tuple[int, ...] | None) -> None:
        """A sender cannot see its last packet leave a distant link, so it times its turn, and then hands over."""
        steps, channel = self._steps, duty.channel
        gates = token or self._last_wait.get(channel, ())
        steps.append(send._replace(gates=gates))
        self._last_wait[channel] = (len(steps),)
        steps.append(Step(Kind.WAIT, _TOKEN_LABEL, duration=duty.duration, gates=gates, channel=channel))
        if duty.after:
            steps.append(_token(Kind.SEND, duty.after, channel)._replace(gates=self._last_wait[channel]))

    def _rank_of(self, part: int) -> int:
        return self._first_rank + part % self._stages


def _token(kind: Kind, handover: _Handover, channel: int) -> Step:
    return Step(kind, _TOKEN_LABEL, bytes=1, peer=handover.rank, tag=handover.tag, channel=channel)
