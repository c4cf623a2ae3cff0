"""What the built-in brokers share: they book a plan for a job, and it is then carried out to the second."""

import heapq
import itertools
from abc import abstractmethod
from typing import NamedTuple

from trainbed.schedulers.broker.amounts import show_span
from trainbed.schedulers.broker.budgets import Ledger
from trainbed.schedulers.broker.market import Market
from trainbed.schedulers.broker.planning import GRACE_S, MOST_CHANGES, Leg, Plan, Planner, due
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.state import ClusterState


class Terms(NamedTuple):
    market: Market
    budget: float | None = None  # shared by all jobs
    period_s: float | None = None  # how long it has to last, from the first arrival
    most_price_changes: int = MOST_CHANGES  # that begin a slot of a plan


class BookingPolicy(Policy):
    price_blind = False

    def __init__(self, terms: Terms) -> None:
        self.market = terms.market
        self.planner = Planner(terms.market, self.price_blind, terms.most_price_changes)
        self.ledger = Ledger(terms.budget)
        self.plans: dict[Job, Plan] = {}  # of the admitted jobs that have not ended
        self._agenda: list[tuple[float, int, Job, Plan, Leg | None]] = []  # a heap by time. No leg means stop
        self._starting: dict[Job, Leg] = {}
        self._order = itertools.count()

    @abstractmethod
    def decide(self, state: ClusterState) -> None:
        """Admit or refuse waiting jobs."""

    def schedule(self, state: ClusterState) -> None:
        if state.arrived:
            for bookings in self.planner.bookings.values():
                bookings.forget_before(state.now)
        for job in state.ended:
            del self.plans[job]
        self.decide(state)
        while self._agenda and self._agenda[0][0] <= state.now:
            _, _, job, plan, leg = heapq.heappop(self._agenda)
            if self.plans.get(job) is not plan:
                continue
            if leg:
                self._starting[job] = leg
            elif not self._starting.pop(job, None) and state.is_running(job):
                state.stop(job)
        # Rounding can end a job an instant after its booking. Its end calls this again.
        for job, leg in list(self._starting.items()):
            if not state.is_waiting(job):
                del self._starting[job]
            elif state.free_count(leg.pool) >= leg.gpus:
                state.start(job, self._starting.pop(job).gpus, pool=leg.pool)

    def admit(self, state: ClusterState, job: Job, plan: Plan) -> None:
        """Book a plan and carry it out. If the job had one, its bookings must have been given back."""
        self.planner.book(plan.legs)
        self.ledger.promise(job, plan.cost)
        self.plans[job] = plan
        self._starting.pop(job, None)
        first = plan.legs[0]
        held = state.pool_of(job), len(state.gpus_of(job))
        goes_on = (first.pool, first.gpus) == held and first.start == state.now
        if state.is_running(job) and not goes_on:
            state.stop(job)
        if state.is_waiting(job):
            state.send(job, plan.cluster)
        for leg in plan.legs:
            if leg is not first or not goes_on:
                self._add_to_agenda(state, leg.start, job, leg)
            if leg is not plan.legs[-1]:
                self._add_to_agenda(state, leg.end, job, None)

    def why_no_plan(self, job: Job) -> str:
        quickest, allowed = self.planner.quickest_s(job), due(job) - job.arrival
        if quickest == float("inf"):
            return "fits no cluster: no GPU type on offer has the memory for it"
        if quickest > allowed + GRACE_S / 2:
            return (
                f"deadline too soon: it allows {show_span(allowed)}, and the quickest way takes {show_span(quickest)}"
            )
        return "no room in time: the GPUs that could meet its deadline are booked"

    def _add_to_agenda(self, state: ClusterState, time: float, job: Job, leg: Leg | None) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), job, self.plans[job], leg))
        if time > state.now:
            state.wake_at(time)
