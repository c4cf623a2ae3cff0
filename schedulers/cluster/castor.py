"""Castor: a job shares GPUs when that costs all jobs together less time than its wait would.

For two jobs this is the pair rule. What it adds for more is our own design.
"""

import math
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pair_rule import TIE
from trainbed.schedulers.cluster.pairing import Pairing, Pairings, find_pairings
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.residents import Resident, Residents
from trainbed.schedulers.cluster.shortest_first import ShortestFirst, kind_of
from trainbed.schedulers.cluster.state import ClusterState


class _Request(NamedTuple):
    job: Job
    length: float
    missing: int  # GPUs, beyond the free ones
    price: float  # what a GPU-second is worth to the queue, in seconds of completion time


# The cost for each GPU, the first GPU (to break ties), the seconds together, the partner's delay, with whom, and how.
# A plain tuple, since millions are made.
_Offer = tuple[float, int, float, float, Resident, Pairing]


class _Plan(NamedTuple):
    cost: float
    steps: int
    partners: list[tuple[Resident, Pairing]]


class Castor(Policy):
    def __init__(self) -> None:
        self._queue = ShortestFirst()
        self._waiting = 0
        self._residents = Residents(0)
        self._numbers: dict[Hashable, int] = {}
        self._kinds: dict[Job, int] = {}
        self._partners: dict[Job, list[Job]] = {}
        self._pairings: dict[int, dict[tuple[int, int], Pairings]] = {}
        self._gpus_ahead = 0  # asked for by the jobs that were left waiting in this pass
        self._gap = math.inf  # until the first of those could have GPUs of its own

    def schedule(self, state: ClusterState) -> None:
        gpus = state.pools[0].gpus
        if not self._numbers:
            self._residents = Residents(gpus)
        self._leave(state)
        for job in state.arrived:
            kind = self._kinds[job] = self._numbers.setdefault(kind_of(job), len(self._numbers))
            self._queue.add(job, state.seconds_left(job) * job.gpus, kind)
        self._waiting += len(state.arrived)
        self._gpus_ahead, self._gap = 0, math.inf
        self._queue.offer(
            partial(self._try, state), lambda: gpus if state.free_count() + self._residents.unshared else 0
        )

    def _try(self, state: ClusterState, job: Job, gpu_seconds: float, kind: Hashable) -> bool:
        length = gpu_seconds / job.gpus
        if length > self._gap:
            return False
        missing = job.gpus - state.free_count()
        if missing <= 0:
            state.start(job)
            self._joined(state, job)
            return True
        wait = self._residents.free_from(self._gpus_ahead + job.gpus) - state.now
        # A GPU-second that is gained brings each of the other waiting jobs forward by 1 / GPUs.
        price = (self._waiting - 1) / state.pools[0].gpus
        plan = self._plan(state, _Request(job, length, missing, price)) if missing <= self._residents.unshared else None
        if plan is None or plan.cost >= wait * (1 - TIE):
            self._gap = min(self._gap, wait)
            self._gpus_ahead += job.gpus
            return False
        for resident, pairing in plan.partners:
            if pairing.partner_steps != state.steps(resident.job):
                state.set_steps(resident.job, pairing.partner_steps)
        free = state.free_gpus() if state.free_count() else []
        shared = [gpu for resident, _ in plan.partners for gpu in resident.unshared]
        state.start(job, free + shared[:missing], steps=plan.steps)
        self._joined(state, job)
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
        job, length, missing, price = request
        now, offers = state.now, []
        known = self._pairings.setdefault(self._kinds[job], {})
        own_weight = (1 + price * job.gpus) / missing
        for alike in self._groups():
            first = alike[0]
            pairings = known.get(first.shape)
            if pairings is None:
                pairings = known[first.shape] = _pairings(state, job, first.job)
            taken = min(missing, len(first.unshared))
            partner_weight = (1 + price * first.job.gpus) / taken
            for pairing in pairings.unbeaten if steps is None else filter(None, [pairings.by_steps.get(steps)]):
                _, partner_steps, slowdown, partner_slowdown = pairing
                if (
                    first.slowed_until_s
                    and partner_steps != first.steps
                    and not _may_cut(state, first.job, partner_steps)
                ):
                    continue
                partner_loss = 1 - 1 / partner_slowdown
                own_cost = (1 - 1 / slowdown) * own_weight - price
                # Among residents that are alike, the cost is in proportion to the time together: one end has the best.
                count = -(-missing // taken)
                costs_time = own_cost + partner_loss * partner_weight > 0
                for resident in alike[:count] if costs_time else alike[-count:]:
                    together = min(slowdown * length, partner_slowdown * (resident.ends_s - now) / resident.slowdown)
                    delay = together * partner_loss
                    if resident.slowed_until_s:
                        slowed_anyway = min(together, resident.slowed_until_s - now)
                        delay = max(0.0, delay - slowed_anyway * (1 - 1 / resident.slowdown))
                    cost = together * own_cost + delay * partner_weight
                    offers.append((cost, resident.first_gpu, together, delay, resident, pairing))
        return offers

    def _groups(self) -> list[list[Resident]]:
        return [*self._residents.alone.values(), *([resident] for resident in self._residents.partly_shared.values())]

    def _joined(self, state: ClusterState, job: Job) -> None:
        self._waiting -= 1
        partners = self._partners[job] = state.partners(job)
        for partner in partners:
            self._partners[partner].append(job)
        self._update(state, [job, *partners])

    def _leave(self, state: ClusterState) -> None:
        changed = list(state.ended)
        for job in state.ended:
            for partner in self._partners.pop(job):
                self._partners[partner].remove(job)
                if state.is_running(partner):
                    changed.append(partner)
                    fewest = partner.step_choices(state.pools[0].gpu_type, partner.gpus)[0]
                    # The pair rule counts on a job that is alone again running at full speed.
                    if state.steps(partner) != fewest and not state.partners(partner):
                        state.set_steps(partner, fewest)
        self._update(state, changed)

    def _update(self, state: ClusterState, changed: list[Job]) -> None:
        """Their partners too, which stay slowed for as long as they run."""
        partners = [partner for job in changed for partner in self._partners.get(job, ())]
        for job in dict.fromkeys(changed + partners):
            self._residents.update(state, job, self._kinds[job])


def _pairings(state: ClusterState, job: Job, resident: Job) -> Pairings:
    pool, steps = state.pools[0], state.steps(resident)
    choices = tuple(more for more in resident.step_choices(pool.gpu_type, resident.gpus) if more >= steps)
    return find_pairings(state.world, pool, job, resident, choices)


def _may_cut(state: ClusterState, resident: Job, steps: int) -> bool:
    """A pair that is known to fit only because it was measured may not at another sub-batch."""
    pool = state.pools[0]
    return all(state.world.fit(resident, steps, other, state.steps(other), pool) for other in state.partners(resident))


def _cover(request: _Request, offers: list[_Offer]) -> _Plan | None:
    """The cheapest offers that give the missing GPUs. A job's ranks wait for each other: the worst delay is its."""
    job, _, missing, price = request
    cost, own_delay, chosen = 0.0, 0.0, []
    for _, _, together, delay, resident, pairing in sorted(offers):
        taken = min(missing, len(resident.unshared))
        cost += delay * (1 + price * resident.job.gpus) - price * taken * together
        own_delay = max(own_delay, together * (1 - 1 / pairing.slowdown))
        chosen.append((resident, pairing))
        missing -= taken
        if not missing:
            return _Plan(cost + own_delay * (1 + price * job.gpus), pairing.steps, chosen)
    return None
