"""Castor: a job shares GPUs when that costs all jobs together less time than its wait would.

For two jobs this is the pair rule. What it adds for more is our own design.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pair_rule import TIE
from trainbed.schedulers.cluster.sharing import Pairing, Pairings, SharingPolicy, Tenant, accumulation_slowdown
from trainbed.schedulers.cluster.state import ClusterState

_END = attrgetter("ends_s", "unshared")  # no two tenants have the same GPUs to themselves, so that breaks ties


class _Request(NamedTuple):
    job: Job
    kind: Hashable
    length: float
    missing: int  # GPUs, beyond the free ones
    price: float  # what a GPU-second is worth to the queue, in seconds of completion time


# The cost for each GPU, the first GPU (to break ties), the seconds together, the partner's delay, with whom, and how.
# A plain tuple, since millions are made.
_Offer = tuple[float, int, float, float, Tenant, Pairing]


class _Plan(NamedTuple):
    cost: float
    steps: int
    partners: list[tuple[Tenant, Pairing]]


class Castor(SharingPolicy):
    def __init__(self) -> None:
        super().__init__()
        self._waiting = 0
        # Tenants with room, in order of their ends. Those without partners go by shape, and each other by itself.
        self._groups: dict[Hashable, list[Tenant]] = defaultdict(list)
        self._ends: dict[int, dict[Tenant, float]] = defaultdict(dict)  # of each GPU's tenants
        self._free_from: list[float] = []  # of each busy GPU, ascending
        self._gpus_ahead = 0  # asked for by the jobs that were left waiting in this pass
        self._gap = math.inf  # until the first of those could have GPUs of its own

    def schedule(self, state: ClusterState) -> None:
        self._waiting += len(state.arrived)
        self._gpus_ahead, self._gap = 0, math.inf
        super().schedule(state)

    def _size(self, state: ClusterState, job: Job) -> float:
        return state.seconds_left(job) * job.gpus

    def _room(self, state: ClusterState) -> int:
        """A job that is too wide to start is tried too, so that its wait is known."""
        return state.pools[0].gpus if state.free_count() + self._unshared else 0

    def _try(self, state: ClusterState, job: Job, gpu_seconds: float, kind: Hashable) -> bool:
        length = gpu_seconds / job.gpus
        if length > self._gap:
            return False
        missing = job.gpus - state.free_count()
        if missing <= 0:
            self._start(state, job, kind)
            self._waiting -= 1
            return True
        wait = self._free_from[min(self._gpus_ahead + missing, len(self._free_from)) - 1] - state.now
        # A GPU-second that is gained brings each of the other waiting jobs forward by 1 / GPUs.
        price = (self._waiting - 1) / state.pools[0].gpus
        plan = self._plan(state, _Request(job, kind, length, missing, price)) if missing <= self._unshared else None
        if plan is None or plan.cost >= wait * (1 - TIE):
            self._gap = min(self._gap, wait)
            self._gpus_ahead += job.gpus
            return False
        for tenant, pairing in plan.partners:
            if pairing.partner_steps != tenant.steps:
                state.set_steps(tenant.job, pairing.partner_steps)
        self._start(state, job, kind, [tenant for tenant, _ in plan.partners], plan.steps)
        self._waiting -= 1
        return True

    def _plan(self, state: ClusterState, request: _Request) -> _Plan | None:
        """A job has one sub-batch on all of its GPUs, so that must suit all of its partners."""
        offers = self._offers(state, request, None)
        if request.missing == 1:
            return _cover(request, [min(offers)]) if offers else None
        step_choices = sorted({pairing.steps for *_, pairing in offers})
        plans = (_cover(request, self._offers(state, request, steps)) for steps in step_choices)
        return min(filter(None, plans), key=lambda plan: plan.cost, default=None)

    def _offers(self, state: ClusterState, request: _Request, steps: int | None) -> list[_Offer]:
        """At those steps, or else at each number that is worth trying."""
        job, kind, length, missing, price = request
        now, offers = state.now, []
        known = self._pairings[kind]
        own_weight = (1 + price * job.gpus) / missing
        for alike in self._groups.values():
            first = alike[0]
            pairings = known.get(first.shape)
            if pairings is None:
                pairings = known[first.shape] = Pairings(state, job, first, may_cut=True)
            taken = min(missing, len(first.unshared))
            partner_weight = (1 + price * first.job.gpus) / taken
            for pairing in pairings.unbeaten if steps is None else filter(None, [pairings.by_steps.get(steps)]):
                _, partner_steps, slowdown, partner_slowdown = pairing
                if first.partners and partner_steps != first.steps and not _may_cut(state, first, partner_steps):
                    continue
                partner_loss = 1 - 1 / partner_slowdown
                own_cost = (1 - 1 / slowdown) * own_weight - price
                # Among tenants that are alike, the cost is in proportion to the time together: one end has the best.
                count = -(-missing // taken)
                costs_time = own_cost + partner_loss * partner_weight > 0
                for tenant in alike[:count] if costs_time else alike[-count:]:
                    together = min(slowdown * length, partner_slowdown * (tenant.ends_s - now) / tenant.slowdown)
                    delay = together * partner_loss
                    if tenant.slowed_until_s:
                        slowed_anyway = min(together, tenant.slowed_until_s - now)
                        delay = max(0.0, delay - slowed_anyway * (1 - 1 / tenant.slowdown))
                    cost = together * own_cost + delay * partner_weight
                    offers.append((cost, tenant.unshared[0], together, delay, tenant, pairing))
        return offers

    def _refresh_around(self, state: ClusterState, tenant: Tenant) -> None:
        """Its partners' partners too, which stay slowed for as long as those run."""
        further = [other for partner in tenant.partners for other in partner.partners]
        for changed in dict.fromkeys([tenant, *tenant.partners, *further]):
            self._refresh(state, changed)

    def _refresh(self, state: ClusterState, tenant: Tenant) -> None:
        if tenant.unshared:
            alike = self._groups[_group(tenant)]
            del alike[bisect_left(alike, _END(tenant), key=_END)]
            if not alike:
                del self._groups[_group(tenant)]
        super()._refresh(state, tenant)
        for gpu in tenant.gpus:
            self._set_end(gpu, tenant)
        if tenant.unshared:
            tenant.slowed_until_s = 0.0
            if tenant.partners:
                tenant.slowdown *= accumulation_slowdown(state, tenant.job, tenant.steps)
                tenant.slowed_until_s = max(state.expected_end(partner.job) or 0.0 for partner in tenant.partners)
            insort(self._groups[_group(tenant)], tenant, key=_END)

    def _set_end(self, gpu: int, tenant: Tenant) -> None:
        ends = self._ends[gpu]
        if ends:
            del self._free_from[bisect_left(self._free_from, max(ends.values()))]
        ends[tenant] = tenant.ends_s
        if not tenant.ends_s:
            del ends[tenant]
        if ends:
            insort(self._free_from, max(ends.values()))


def _group(tenant: Tenant) -> Hashable:
    return tenant if tenant.slowed_until_s else tenant.shape


def _may_cut(state: ClusterState, tenant: Tenant, steps: int) -> bool:
    """A pair that is known to fit only because it was measured may not at another sub-batch."""
    return all(state.world.fit(tenant.job, steps, other.job, other.steps, state.pools[0]) for other in tenant.partners)


def _cover(request: _Request, offers: list[_Offer]) -> _Plan | None:
    """The cheapest offers that give the missing GPUs. A job's ranks wait for each other: the worst delay is its."""
    job, _, _, missing, price = request
    cost, own_delay, chosen = 0.0, 0.0, []
    for _, _, together, delay, tenant, pairing in sorted(offers):
        taken = min(missing, len(tenant.unshared))
        cost += delay * (1 + price * tenant.job.gpus) - price * taken * together
        own_delay = max(own_delay, together * (1 - 1 / pairing.slowdown))
        chosen.append((tenant, pairing))
        missing -= taken
        if not missing:
            return _Plan(cost + own_delay * (1 + price * job.gpus), pairing.steps, chosen)
    return None
