"""Gsched: priority queues and flow control that follow one ranking of the jobs. Our own design: see docs/gsched.md."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from typing import Annotated

from annotated_types import Ge, Le

from trainbed.controller.schemes.gsched.forecast import Line, Needs, Outlook, forecast, pack
from trainbed.controller.schemes.gsched.ranking import Ranking
from trainbed.controller.schemes.traffic import LinkNumber, Pair, Path, fastest_rate
from trainbed.core.decisions import Decision, Hold, Release, SetPacing, SetQueue
from trainbed.core.events import JobEnded, TransferBegan
from trainbed.core.parameters import Seconds
from trainbed.core.paths import port_names
from trainbed.core.scheme import MAX_QUEUES, Cluster, Queue

_STEPS = 4  # pacing moves in quarters of a path's rate, so that orders are few
_BURST = 2  # segments that paced TCP sends at a time


class _Mode(Enum):
    GOING = auto()
    HELD = auto()  # before its transfer: it has nothing in the network
    PAUSED = auto()  # in mid-transfer: it trickles


@dataclass
class _Orders:
    """What a job's hosts were last told."""

    mode: _Mode = _Mode.GOING
    since: float = -math.inf
    stuck_since: float | None = None
    queued: float = 0  # the seconds for which it has sent into a queue that stood still
    drained: float = -math.inf  # when what it had sent before its pause will have arrived
    queue: int = 0
    queues: dict[Pair, int] = field(default_factory=dict)
    queues_grounds: object = None  # all that those queues follow from
    rates: dict[Pair, float] = field(default_factory=dict)
    rates_grounds: object = None  # all that those rates follow from


class Gsched(Ranking):
    class Parameters(Ranking.Parameters):
        queues: Annotated[int, Ge(1), Le(MAX_QUEUES)] = MAX_QUEUES
        flow_control: bool = True
        patience: Annotated[Seconds, Ge(1e-4)] = 0.009
        lead: Annotated[Seconds, Ge(1e-5)] = 0.002
        pace: Annotated[float, Ge(0.1), Le(10)] = 1

    parameters: Parameters
    note = "Gsched here is Trainbed's own design. It is not the code or the algorithm of the paper of that name."

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.queues = [Queue(level) for level in range(self.parameters.queues)]
        self._orders = {job: _Orders() for job in cluster.jobs}
        self._full_rate, self._trickle = cache(partial(fastest_rate, cluster)), cache(self._trickle_on)

    def on_job_ended(self, event: JobEnded) -> Iterator[Decision]:
        del self._orders[event.job]
        yield from super().on_job_ended(event)

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        orders = self._orders[event.job]
        if orders.mode is _Mode.HELD and event.time < orders.since + 2 * self.cluster.control_delay:
            yield from self._change(event.job, _Mode.GOING)  # it began before the order came
        yield from super().on_transfer_began(event)

    def enforce(self, needs: Needs, active: set[str], line: Line) -> Iterator[Decision]:
        if not self.parameters.flow_control:
            yield from self._assign_queues(needs, active)
            return
        given, delay = self.parameters, 2 * self.cluster.control_delay
        sending = [job for job in needs if self._orders[job].mode is _Mode.GOING and self.jobs[job].backlog.left]
        outlooks, ends = forecast(line, given.lead + delay, dict.fromkeys(sending, given.patience))
        # One that has gone back to its compute is not ranked, and must not find itself held afterwards.
        modes = {job: _Mode.GOING for job, orders in self._orders.items() if orders.mode is _Mode.HELD}
        modes |= {job: self._next_mode(job, outlook) for job, outlook in outlooks.items()}
        gates: list[Decision] = []
        for job, mode in modes.items():
            if mode is not self._orders[job].mode:
                gates += self._change(job, mode)
        yield from self._assign_queues(needs, active)
        for job, outlook in outlooks.items():
            yield from self._pace(job, outlook)
        yield from gates  # last, so that a released job starts in its queue and at its rate
        times = [self._next_change(job, outlook) for job, outlook in outlooks.items()]
        times += [self.now + end - given.lead - delay for end in ends.values()]
        if (soonest := min((time for time in times if time > self.now), default=math.inf)) < math.inf:
            yield from self.look_again(soonest)

    def _lead(self, mode: _Mode) -> float:
        given = self.parameters
        return 2 * self.cluster.control_delay + (given.lead / 2 if mode is _Mode.HELD else given.lead)

    def _next_mode(self, job: str, outlook: Outlook) -> _Mode:
        orders, given = self._orders[job], self.parameters
        if orders.mode is _Mode.HELD or not self.jobs[job].backlog.left:
            orders.stuck_since, orders.queued = None, 0
            return _Mode.HELD if outlook.wait > self._lead(_Mode.HELD) else _Mode.GOING
        if orders.mode is _Mode.PAUSED:
            draining = outlook.wait and self.now < orders.drained
            return _Mode.PAUSED if draining or outlook.wait > self._lead(_Mode.PAUSED) else _Mode.GOING
        if not outlook.wait:
            self._count_stuck_time(orders)
            return _Mode.GOING
        orders.stuck_since = self.now if orders.stuck_since is None else orders.stuck_since
        if given.queues == 1:
            return _Mode.PAUSED if outlook.wait > self._lead(_Mode.PAUSED) else _Mode.GOING
        return _Mode.PAUSED if self.now - orders.stuck_since + outlook.wait >= given.patience else _Mode.GOING

    def _next_change(self, job: str, outlook: Outlook) -> float:
        orders = self._orders[job]
        if orders.mode is _Mode.GOING:
            return math.inf if orders.stuck_since is None else orders.stuck_since + self.parameters.patience
        resumes = self.now + outlook.wait - self._lead(orders.mode)
        return orders.drained if self.now < orders.drained else resumes

    def _change(self, job: str, mode: _Mode) -> list[Decision]:
        orders = self._orders[job]
        before = orders.mode
        self._count_stuck_time(orders)
        if mode is _Mode.PAUSED:
            given = self.parameters
            orders.drained, orders.queued = self.now + given.lead + min(orders.queued, given.patience / 2), 0
        orders.mode, orders.since = mode, self.now
        orders.stuck_since = self.now if mode is _Mode.GOING and self.jobs[job].backlog.left else None
        return [Hold(job)] if mode is _Mode.HELD else [Release(job)] if before is _Mode.HELD else []

    def _count_stuck_time(self, orders: _Orders) -> None:
        if orders.stuck_since is not None:
            orders.queued, orders.stuck_since = orders.queued + self.now - orders.stuck_since, None

    def _assign_queues(self, needs: Needs, active: set[str]) -> Iterator[Decision]:
        """A job with packets on their way only moves down, since its new packets would overtake them otherwise."""
        last, orders = len(self.queues) - 1, self._orders
        going = {job: times for job, times in needs.items() if orders[job].mode is _Mode.GOING}
        draining = [job for job in needs if orders[job].mode is _Mode.PAUSED and self.now < orders[job].drained]
        # Nobody goes above a job that has just paused, so that what it has in the network arrives.
        lowest: dict[LinkNumber, int] = {}
        for paused in sorted(draining, key=lambda job: orders[job].queue):
            lowest |= dict.fromkeys(needs[paused], orders[paused].queue)
        floors = dict.fromkeys(going, 0)
        lowest = {link: queue for link, queue in lowest.items() if queue}
        for job, times in going.items() if lowest else ():
            for link in lowest.keys() & times.keys():
                floors[job] = max(floors[job], lowest[link])
        kept = {job: max(floors[job], orders[job].queue) for job in going if self.jobs[job].backlog.left}
        queues = pack(going, active, floors | kept)
        # When queues run out, jobs share the last, and holds and pauses keep their order. Without those, all move up.
        if max(queues.values(), default=0) > last and not self.parameters.flow_control:
            queues = pack(going, active, floors)
        # A stopped job's trickle and late ACKs go on top, where they cannot starve into a timeout.
        for job, queue in ({job: 0 for job in needs if job not in draining} | queues).items():
            told, pairs = orders[job], self.jobs[job].backlog.usual
            told.queue = queue if queue < last else last
            grounds = told.queue, len(pairs)
            if grounds == told.queues_grounds:
                continue
            told.queues_grounds = grounds
            # A direction that carries only ACKs and gloo's notices stays on top.
            for pair in pairs:
                if told.queues.get(pair, 0) != told.queue:
                    told.queues[pair] = told.queue
                    yield SetQueue(job, told.queue, *pair)

    def _pace(self, job: str, outlook: Outlook) -> Iterator[Decision]:
        orders = self._orders[job]
        share = math.ceil(outlook.soon * _STEPS - 0.1) / _STEPS or 1
        pairs = self.jobs[job].backlog.usual
        grounds = orders.mode is _Mode.PAUSED, share, len(pairs), self.routes.moves[job]
        if grounds == orders.rates_grounds:
            return
        orders.rates_grounds = grounds
        for pair in pairs:
            path = self.routes.paths[job][pair]
            if orders.mode is _Mode.PAUSED:
                rate = self._trickle(path)
            else:
                rate = self._full_rate(path) * share * self.parameters.pace
            if rate != orders.rates.get(pair):
                orders.rates[pair] = rate
                yield SetPacing(job, round(rate), *pair)

    def _trickle_on(self, path: Path) -> float:
        """A new rate acts only from the next burst on, so that must be no more than `lead` away."""
        mtu = min(self.cluster.ports[name].mtu for name in port_names(path)[1:])
        return min(8 * _BURST * mtu / self.parameters.lead, self._full_rate(path) / _STEPS)


class GschedPriority(Gsched):
    class Parameters(Gsched.Parameters):
        flow_control: bool = False


class GschedFlow(Gsched):
    class Parameters(Gsched.Parameters):
        queues: Annotated[int, Ge(1), Le(MAX_QUEUES)] = 1
