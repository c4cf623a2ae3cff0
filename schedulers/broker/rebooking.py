"""Makes room for a new job by moving the bookings of admitted ones, none of which may lose its deadline."""

import heapq
from collections.abc import Mapping

from trainbed.schedulers.broker.budgets import within_own_budget
from trainbed.schedulers.broker.market import Site
from trainbed.schedulers.broker.planning import GRACE_S, Leg, Plan, Planner, Rest, due
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.state import ClusterState

# These keep the work for one arrival bounded.
MOST_LIFTED = 32
MOST_MOVED = 4
MOST_TRIES = 3


class Rebooking:
    """Looks for a move at one moment. The bookings are as they were once it has answered."""

    def __init__(self, state: ClusterState, planner: Planner, plans: Mapping[Job, Plan]) -> None:
        self._state = state
        self._planner = planner
        self._plans = plans

    def room_for(self, job: Job) -> dict[Job, Plan] | None:
        """New plans for it and for those that give way."""
        in_the_way = (other for other, plan in self._plans.items() if plan.legs[0].start < due(job))
        lifted = [other for other in heapq.nlargest(MOST_LIFTED, in_the_way, key=due) if self._can_move(other)]
        if not lifted:
            return None
        for _ in range(MOST_TRIES):
            plans, stuck = self._attempt(job, lifted)
            if not stuck:
                return plans or None
            lifted = [other for other in lifted if other not in stuck]
        return None

    def added_cost(self, plans: Mapping[Job, Plan]) -> float:
        return sum(plan.cost - (self._plans[job].cost if job in self._plans else 0) for job, plan in plans.items())

    def ahead(self, job: Job) -> list[Leg]:
        """What it has booked from now on."""
        now = self._state.now
        legs = self._plans[job].legs if job in self._plans else ()
        return [Leg(leg.pool, leg.gpus, max(leg.start, now), leg.end) for leg in legs if leg.end > now]

    def _attempt(self, job: Job, lifted: list[Job]) -> tuple[dict[Job, Plan], list[Job]]:
        """Plan it as if the lifted jobs were gone, and put them back round it. Gives the plans, or who cannot move."""
        planner, old = self._planner, {other: self.ahead(other) for other in lifted}
        for legs in old.values():
            planner.book(legs, -1)
        plans: dict[Job, Plan] = {}
        displaced = []
        plan = planner.cheapest(job, self._state.now, due(job))
        if plan and within_own_budget(job, plan.cost):
            plans[job] = plan
            planner.book(plan.legs)
        for other in sorted(lifted, key=due):
            if planner.fits(old[other]):
                planner.book(old[other])
            else:
                displaced.append(other)
        stuck = displaced[:-MOST_MOVED]
        for other in () if stuck else displaced:
            if plan := self._replanned(other):
                plans[other] = plan
                planner.book(plan.legs)
            else:
                stuck = [other]
                break
        for plan in plans.values():
            planner.book(plan.legs, -1)
        for other in displaced:
            planner.book(old[other])
        return plans, stuck

    def _can_move(self, job: Job) -> bool:
        """Not while it restarts, or in its last second."""
        state, pool, end = self._state, self._state.pool_of(job), self._state.expected_end(job)
        if pool and end is not None:
            training_s = state.iterations_left(job) / self._planner.market.rate(job, pool, len(state.gpus_of(job)))
            if end - state.now > training_s + GRACE_S / 100:
                return False
        return self._plans[job].legs[-1].end > state.now + 1

    def _replanned(self, job: Job) -> Plan | None:
        state, market, cluster = self._state, self._planner.market, self._plans[job].cluster
        pool = state.pool_of(job)
        rest = Rest(
            share=state.iterations_left(job) / job.iterations,
            ready=state.now if pool else max(state.now, state.send(job, cluster)),
            started=bool(pool or state.gpu_seconds(job)),
            held=(pool, len(state.gpus_of(job))) if pool else None,
        )
        plan = self._planner.cheapest(job, state.now, due(job), self._sites(cluster, rest), rest)
        if not plan:
            return None
        rent = sum(leg.gpus * market.price(leg.pool, leg.start, leg.end) for leg in plan.legs)
        plan = Plan(plan.legs, state.cost(job) + rent)
        return plan if within_own_budget(job, plan.cost) else None

    def _sites(self, cluster: str, rest: Rest) -> list[Site]:
        """A job stays in its cluster, unless it has yet to start and its data never left home."""
        market = self._planner.market
        home = [site for site in market.sites if site.region == market.data_region]
        own = [site for site in market.sites if site.name == cluster]
        return home if own[0] in home and not rest.started else own
