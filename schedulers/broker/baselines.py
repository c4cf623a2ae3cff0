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
            elif objection := self.ledger.objection(job, plan.cost):
                state.refuse(job, objection)
            else:
                self.admit(state, job, plan)


class _Option(NamedTuple):
    shape: Shape
    delay: float  # for its data
    start: float  # its GPUs are not free any sooner

    @property
    def send_at(self) -> float:
        return self.start - self.delay


class _Queueing(BookingPolicy):
    """A job waits until GPUs that meet its deadline are affordable and free, and keeps them to its end.

    As for CADDS, they need only be free once its data is there, and serve other jobs while it travels.
    """

    overtaking = True

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._queue: dict[Job, list[_Option]] = {}
        self._retry_at: dict[Job, float] = {}  # when each may next be admitted

    def shapes(self, job: Job) -> Iterable[Shape]:
        return (shape for pool in self.market.pools for shape in self.market.shapes(job, pool))

    def in_order(self, jobs: Iterable[Job]) -> list[Job]:
        return list(jobs)

    @abstractmethod
    def choose(self, plans: list[Plan]) -> Plan: ...

    def decide(self, state: ClusterState) -> None:
        for job in state.arrived:
            self._enqueue(state, job)
        for job in self.in_order(self._queue):
            may_go = state.ended or self._retry_at.get(job, 0) <= state.now
            is_settled = may_go and self._settle(state, job)
            if not is_settled and not self.overtaking:
                break

    def _enqueue(self, state: ClusterState, job: Job) -> None:
        delays = {site.name: self.market.delivery(job, site.name).seconds for site in self.market.sites}
        options = []
        for shape in self.shapes(job):
            delay = delays[shape.pool.cluster]
            options.append(_Option(shape, delay, state.now + delay))
        options = [option for option in options if _on_time(job, option)]
        if not options:
            reason = self.why_no_plan(job)
            fixed = f"needs another GPU count: no cluster meets its deadline with the {job.gpus} that it asks for"
            state.refuse(job, fixed if reason.startswith("no room") else reason)
            return
        costs = [self._plan(job, option).cost for option in options]
        affordable = [
            option for option, cost in zip(options, costs, strict=True) if not self.ledger.objection(job, cost)
        ]
        if affordable:
            self._queue[job] = affordable
        else:
            state.refuse(job, str(self.ledger.objection(job, min(costs))))

    def _settle(self, state: ClusterState, job: Job) -> bool:
        """Admit or refuse it, unless it should wait on."""
        soonest = (self._soonest(option, state.now) for option in self._queue[job])
        options = self._queue[job] = [option for option in soonest if _on_time(job, option)]
        later = [option.send_at for option in options if option.send_at > state.now + GRACE_S]
        plans = [self._plan(job, option) for option in options if option.send_at <= state.now + GRACE_S]
        affordable = [plan for plan in plans if not self.ledger.objection(job, plan.cost)]
        if affordable:
            self.admit(state, job, self.choose(affordable))
        elif later:
            if min(later) != self._retry_at.get(job):
                self._retry_at[job] = min(later)
                state.wake_at(min(later))
            return False
        elif plans:
            state.refuse(job, str(self.ledger.objection(job, min(plan.cost for plan in plans))))
        else:
            state.refuse(job, "no room in time: no GPUs that it could afford come free soon enough")
        del self._queue[job]
        self._retry_at.pop(job, None)
        return True

    def _soonest(self, option: _Option, now: float) -> _Option:
        pool, gpus, seconds = option.shape
        start = self.planner.bookings[pool].first_gap(max(option.start, now + option.delay), seconds, gpus)
        return _Option(option.shape, option.delay, start)

    def _plan(self, job: Job, option: _Option) -> Plan:
        pool, gpus, seconds = option.shape
        return self.planner.priced(job, (Leg(pool, gpus, option.start, option.start + seconds),))


def _on_time(job: Job, option: _Option) -> bool:
    return option.start + option.shape.seconds <= due(job) + GRACE_S / 2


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
            rate = self.market.rate(job, pool, job.gpus) if job.gpus <= pool.gpus else 0
            if rate:
                yield Shape(pool, job.gpus, job.iterations / rate)

    def choose(self, plans: list[Plan]) -> Plan:
        return plans[0]


class Fifo(_AsAsked):
    overtaking = False


class Edf(_AsAsked):
    def in_order(self, jobs: Iterable[Job]) -> list[Job]:
        return sorted(jobs, key=due)
