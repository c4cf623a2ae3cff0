"""A rank's program on the model's clock, by the rules of the interpreter that runs it on packets."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from trainbed.model.flow.agenda import Action, Agenda
from trainbed.model.flow.connections import Connections
from trainbed.workloads.background import Flow
from trainbed.workloads.program import Job, Kind, Step


class Observer(Protocol):
    def job_started(self, rank: "Rank") -> None: ...

    def ask_permission(self, rank: "Rank", step: Step, iteration: int, granted: Action) -> None: ...

    def transfer_ended(self, rank: "Rank", step: Step, iteration: int) -> None: ...

    def iteration_ended(self, rank: "IteratingRank") -> None: ...

    def flow_ended(self, rank: "Rank", source: int, number: int) -> None: ...


class Rank:
    def __init__(self, agenda: Agenda, job: Job, number: int, connections: Connections, observer: Observer) -> None:
        self.job, self.number, self.host, self.program = job, number, job.hosts[number], job.programs[number]
        self._agenda, self._connections, self._observer = agenda, connections, observer

    def start(self) -> None:
        """Call it at time zero."""
        self._agenda.call_at(self.job.start, partial(self._observer.job_started, self))


@dataclass
class _EarlyReceive:
    start: int
    end: int | None = None
    then: Action | None = None  # once its iteration has reached it


class IteratingRank(Rank):
    def start(self) -> None:
        super().start()
        self.iteration, self.began = 0, self.job.start
        self._lanes: dict[object, deque[int]] = {step.lane: deque() for step in self.program}
        self._early: dict[int, _EarlyReceive] = {}
        self._reset()
        # The first receives are posted ahead of the start, as a running job's would be.
        while self._next < len(self.program) and self.program[self._next].kind is Kind.RECEIVE:
            self._post_receive(self._next, in_advance=True)
            self._next += 1
        self._agenda.call_at(self.job.start, self._advance)

    def _reset(self) -> None:
        self.program = self.job.program_in(self.number, self.iteration)
        count = len(self.program)
        self.starts, self.ends = [self.began] * count, [-1] * count
        self._next, self._left = 0, count
        self._arrived: set[int] = set()
        self._waiting: dict[int, list[Action]] = {}

    def _must_wait(self, indices: tuple[int, ...], then: Action) -> bool:
        for index in indices:
            if self.ends[index] < 0:
                self._waiting.setdefault(index, []).append(then)
                return True
        return False

    def _advance(self) -> None:
        while self._next < len(self.program):
            index, step = self._next, self.program[self._next]
            if step.needs and self._must_wait(step.needs, self._advance):
                return
            self._next += 1
            if step.kind is Kind.COMPUTE:
                self._waiting.setdefault(index, []).append(self._advance)
                self._pass_time(index, self.job.step_duration(self.number, self.iteration, index))
                return
            if step.kind is Kind.RECEIVE:
                self.starts[index] = self._agenda.time
                self._post_receive(index)
            else:
                lane = self._lanes[step.lane]
                lane.append(index)
                if len(lane) == 1:
                    self._begin_step(index)

    def _post_receive(self, index: int, in_advance: bool = False) -> None:
        if self.program[index].ahead:
            self._reach_early(index, in_advance)
            return
        self._lanes[self.program[index].lane].append(index)
        self._connections.receive(self.number, self.program[index], partial(self._arrive, index), in_advance)

    def _reach_early(self, index: int, in_advance: bool) -> None:
        early = self._early.pop(index, None) or self._post_early(index, self.iteration, in_advance)

        def ended() -> None:
            assert early.end is not None
            if self.iteration + 1 != self.job.iterations:
                self._early[index] = self._post_early(index, self.iteration + 1)
            self.starts[index] = early.start
            self._complete(index, early.end)

        if early.end is None:
            early.then = ended
        else:
            self._agenda.call_later(0, ended)

    def _post_early(self, index: int, iteration: int, in_advance: bool = False) -> _EarlyReceive:
        step = self.program[index].in_iteration(iteration)
        early = _EarlyReceive(start=max(self._agenda.time, self.began))

        def arrived() -> None:
            early.end = self._agenda.time
            self._observer.transfer_ended(self, step, iteration)
            if early.then:
                early.then()

        self._connections.receive(self.number, step, arrived, in_advance)
        return early

    def _arrive(self, index: int) -> None:
        self._arrived.add(index)
        if self._lanes[self.program[index].lane][0] == index:
            self._begin_step(index)

    def _begin_step(self, index: int) -> None:
        """The step is at the head of its lane."""
        step = self.program[index]
        if step.kind is Kind.RECEIVE:
            if index in self._arrived:
                self._agenda.call_later(0, partial(self._end, index))
        elif step.gates and self._must_wait(step.gates, partial(self._begin_step, index)):
            return
        elif step.kind is Kind.WAIT:
            self._pass_time(index, step.duration)
        else:
            self._observer.ask_permission(self, step, self.iteration, partial(self._transmit, index))

    def _pass_time(self, index: int, duration: int) -> None:
        self.starts[index] = self._agenda.time
        self._agenda.call_later(duration, partial(self._end, index))

    def _transmit(self, index: int) -> None:
        self.starts[index] = self._agenda.time
        self._connections.transmit(self.number, self.program[index], partial(self._end, index))

    def _end(self, index: int) -> None:
        step = self.program[index]
        self.ends[index] = self._agenda.time
        if step.kind is not Kind.COMPUTE:
            if step.kind is not Kind.WAIT:
                self._observer.transfer_ended(self, step, self.iteration)
            lane = self._lanes[step.lane]
            lane.popleft()
            if lane:
                self._begin_step(lane[0])
        self._complete(index, self._agenda.time)

    def _complete(self, index: int, end: int) -> None:
        self.ends[index] = end
        for action in self._waiting.pop(index, ()):
            action()
        self._left -= 1
        if not self._left:
            self._observer.iteration_ended(self)
            self.iteration, self.began = self.iteration + 1, self._agenda.time
            if self.iteration != self.job.iterations:
                self._reset()
                self._advance()


class FlowingRank(Rank):
    """Of a background job. Each flow has a new connection, and its number stands in for the iteration."""

    ranks: Sequence[Rank]  # all the job's

    def start(self) -> None:
        super().start()
        for target in self.job.peers(self.number):
            self._await_flow(target, self.job.flows(self.number, target))

    def _await_flow(self, target: int, flows: Iterator[Flow]) -> None:
        flow = next(flows)
        self._agenda.call_at(self.job.start + flow.arrival, partial(self._send, target, flow, flows))

    def _send(self, target: int, flow: Flow, later: Iterator[Flow]) -> None:
        step, receiver = Step(Kind.SEND, bytes=flow.bytes, peer=target), self.ranks[target]

        def arrived() -> None:
            self._observer.transfer_ended(receiver, step._replace(kind=Kind.RECEIVE, peer=self.number), flow.number)
            self._observer.flow_ended(receiver, self.number, flow.number)

        written = partial(self._observer.transfer_ended, self, step, flow.number)
        sender = self._connections.open_flow((self.number, target), flow.number)
        transmit = partial(self._connections.send_flow, (self.number, target), flow, sender, arrived, written)
        self._observer.ask_permission(self, step, flow.number, transmit)
        self._await_flow(target, later)
