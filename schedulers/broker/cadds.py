"""CADDS: the cheapest on-time plan over all clusters, admitted if the budgets allow.

Moving bookings and putting costly jobs off are our own additions.
"""

from typing import NamedTuple

from trainbed.schedulers.broker.booking_policy import BookingPolicy, Terms
from trainbed.schedulers.broker.budgets import SpendingGuard, within_own_budget
from trainbed.schedulers.broker.planning import Plan, due
from trainbed.schedulers.broker.rebooking import Rebooking
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.state import ClusterState

_AFTER_WAITING = "after it was put off in favour of cheaper jobs"


class _Proposal(NamedTuple):
    plans: dict[Job, Plan]  # the new job's, and those of the jobs that give way
    cost: float  # added by them all


class _Deferral(NamedTuple):
    until: float
    cost: float
    reason: str


class Cadds(BookingPolicy):
    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._guard = SpendingGuard(self.ledger, terms.period_s)
        self._deferred: dict[Job, _Deferral] = {}

    def decide(self, state: ClusterState) -> None:
        for job in sorted(state.arrived, key=_size):
            self._on_arrival(state, job)
        expired = [job for job, each in self._deferred.items() if each.until <= state.now]
        ceased = bool(expired) and self._guard.arrivals_have_ceased(state.now)
        for job in sorted(self._deferred if ceased else expired, key=lambda job: self._deferred[job].cost):
            self._reconsider(state, job, ceased)

    def _on_arrival(self, state: ClusterState, job: Job) -> None:
        proposal = self._propose(state, job)
        if proposal is None:
            state.refuse(job, self.why_no_plan(job))
            return
        if objection := self._unaffordable(job, proposal):
            state.refuse(job, objection)
        elif objection := self._guard.objection(proposal.cost, state.now):
            until = state.now + max(due(job) - state.now - self.planner.quickest_s(job), 0) / 2
            self._deferred[job] = _Deferral(until, proposal.cost, objection)
            if until > state.now:
                state.wake_at(until)
        else:
            self._accept(state, proposal)
        if within_own_budget(job, proposal.plans[job].cost):
            self._guard.remember(proposal.cost, state.now)

    def _reconsider(self, state: ClusterState, job: Job, ceased: bool) -> None:
        def worth(cost: float) -> bool:
            return not self.ledger.shared_objection(cost) and (ceased or not self._guard.objection(cost, state.now))

        _, cost, reason = self._deferred.pop(job)
        if not worth(cost):
            state.refuse(job, reason)
            return
        proposal = self._propose(state, job)
        if proposal is None:
            state.refuse(job, f"{self.why_no_plan(job)}, {_AFTER_WAITING}")
        elif objection := self._unaffordable(job, proposal):
            state.refuse(job, f"{objection}, {_AFTER_WAITING}")
        elif worth(proposal.cost):
            self._accept(state, proposal)
        else:
            state.refuse(job, reason)

    def _propose(self, state: ClusterState, job: Job) -> _Proposal | None:
        plan = self.planner.cheapest(job, state.now, due(job))
        if not plan or not within_own_budget(job, plan.cost):
            rebooking = Rebooking(state, self.planner, self.plans)
            if plans := rebooking.room_for(job):
                return _Proposal(plans, rebooking.added_cost(plans))
        return _Proposal({job: plan}, plan.cost) if plan else None

    def _unaffordable(self, job: Job, proposal: _Proposal) -> str | None:
        cost = proposal.plans[job].cost
        if not within_own_budget(job, cost):
            return self.ledger.objection(job, cost)
        return self.ledger.shared_objection(proposal.cost)

    def _accept(self, state: ClusterState, proposal: _Proposal) -> None:
        rebooking = Rebooking(state, self.planner, self.plans)
        for job in proposal.plans:
            self.planner.book(rebooking.ahead(job), -1)
        for job, plan in proposal.plans.items():
            self.admit(state, job, plan)


def _size(job: Job) -> float:
    """Of jobs that arrive together, the small ones choose first."""
    return job.gpus * job.duration
