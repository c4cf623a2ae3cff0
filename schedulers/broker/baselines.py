"""The brokers that CADDS is compared with. None exceeds a budget, or spends on a job that would be late."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from trainbed.schedulers.broker.booking_policy import BookingPolicy, Terms
from trainbed.schedulers.broker.market import Shape
from trainbed.schedulers.broker.planning import GRACE_S, Leg, Plan, due
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.state import ClusterState


class ElasticFlow(BookingPolicy):
    """Books the fewest GPU-hours that meet the deadline, in any cluster, changing the count on the way."""

    price_blind = True

    def decide(self, state: ClusterState) -> None:
        for job in sorted(state.arrived, key=due):
            plan = self.planner.cheapest(job, state.now, due(job))
            if plan is None:
                state.refuse(job, self.why_no_plan(job))
            elif objection := self.purse.objection(job, plan.cost):
                state.refuse(job, objection)
            else:
                self.admit(state, job, plan)


class _Way(NamedTuple):
    shape: Shape
    delay: float  # for its data
    last_call: float  # chosen any later, it ends late


class _Queueing(BookingPolicy):
    """A job waits until GPUs that meet its deadline are free and affordable, and keeps them to its end."""

    overtaking = True

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._queue: dict[Job, list[_Way]] = {}
        self._free = {pool: pool.gpus for pool in self.market.pools}
        self._held: dict[Job, Leg] = {}
        self._alarm = 0.0

    def shapes(self, job: Job) -> Iterable[Shape]:
        return (shape for pool in self.market.pools for shape in self.market.shapes(job, pool))

    def in_turn(self, jobs: Iterable[Job]) -> list[Job]:
        return list(jobs)

    @abstractmethod
    def choose(self, plans: list[Plan]) -> Plan: ...

    def decide(self, state: ClusterState) -> None:
        for job in state.ended:
            leg = self._held.pop(job)
            self._free[leg.pool] += leg.gpus
        for job in state.arrived:
            self._enqueue(state, job)
        for job in self.in_turn(self._queue if state.ended or not self.overtaking else state.arrived):
            if job in self._queue and not self._settle(state, job) and not self.overtaking:
                # Those behind it may go as soon as it is too late for this one.
                alarm = max(way.last_call for way in self._queue[job]) + GRACE_S
                if alarm != self._alarm:
                    self._alarm = alarm
                    state.wake_at(alarm)
                break

    def _enqueue(self, state: ClusterState, job: Job) -> None:
        ways = []
        for shape in self.shapes(job):
            delay = self.market.delivery(job, shape.pool.cluster)[0]
            ways.append(_Way(shape, delay, due(job) + GRACE_S / 2 - delay - shape.seconds))
        ways = [way for way in ways if way.last_call >= state.now]
        if not ways:
            reason = self.why_no_plan(job)
            fixed = f"needs another GPU count: no cluster meets its deadline with the {job.gpus} that it asks for"
            state.refuse(job, fixed if reason.startswith("no room") else reason)
            return
        costs = [self._plan(job, way, state.now).cost for way in ways]
        affordable = [way for way, cost in zip(ways, costs, strict=True) if not self.purse.objection(job, cost)]
        if affordable:
            self._queue[job] = affordable
        else:
            state.refuse(job, str(self.purse.objection(job, min(costs))))

    def _settle(self, state: ClusterState, job: Job) -> bool:
        """Admit or refuse it, unless it should wait on."""
        ways = self._queue[job] = [way for way in self._queue[job] if way.last_call >= state.now]
        plans = [self._plan(job, way, state.now) for way in ways if way.shape.gpus <= self._free[way.shape.pool]]
        affordable = [plan for plan in plans if not self.purse.objection(job, plan.cost)]
        if affordable:
            plan = self.choose(affordable)
            leg = self._held[job] = plan.legs[0]
            self._free[leg.pool] -= leg.gpus
            self.admit(state, job, plan)
        elif len(plans) < len(ways):
            return False
        elif plans:
            state.refuse(job, str(self.purse.objection(job, min(plan.cost for plan in plans))))
        else:
            state.refuse(job, "no room in time: no GPUs that it could afford came free soon enough")
        del self._queue[job]
        return True

    def _plan(self, job: Job, way: _Way, now: float) -> Plan:
        pool, gpus, seconds = way.shape
        return self.planner.priced(job, (Leg(pool, gpus, now + way.delay, now + way.delay + seconds),))


class Cheapest(_Queueing):
    """The cheapest GPU type and count that is free now and meets the deadline."""

    def choose(self, plans: list[Plan]) -> Plan:
        return min(plans, key=lambda plan: plan.cost)


class Fastest(_Queueing):
    """The GPU type and count that is free now and ends first."""

    def choose(self, plans: list[Plan]) -> Plan:
        return min(plans, key=lambda plan: plan.legs[0].end)


class _AsAsked(_Queueing):
    """The count that the job asks for, in the first cluster of the file that will do."""

    def shapes(self, job: Job) -> Iterable[Shape]:
        for pool in self.market.pools:
            if job.gpus <= pool.gpus and (rate := self.market.rate(job, pool, job.gpus)):
                yield Shape(pool, job.gpus, job.iterations / rate)

    def choose(self, plans: list[Plan]) -> Plan:
        return plans[0]


class Fifo(_AsAsked):
    overtaking = False


class Edf(_AsAsked):
    def in_turn(self, jobs: Iterable[Job]) -> list[Job]:
        return sorted(jobs, key=due)
