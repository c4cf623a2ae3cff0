"""Castor: a job shares GPUs when that costs all jobs together less time than its wait would.

For two jobs this is the pair rule. What it adds for more is our own design: see docs/cluster.md.
"""

import math
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from trainbed.schedulers.cluster.hosts import Host, Hosts
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pair_rule import TIE
from trainbed.schedulers.cluster.pairing import Pairing, Pairings, find_pairings
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.shortest_first import ShortestFirst, kind_of
from trainbed.schedulers.cluster.state import ClusterState


class _Request(NamedTuple):
    job: Job
    length: float
    missing: int  # GPUs, beyond the free ones
    price: float  # what a GPU-second is worth to the queue, in seconds of completion time


# The cost for each GPU, the first GPU (to break ties), the seconds together, the host's delay, and with whom and how.
# A plain tuple, since millions are made.
_Offer = tuple[float, int, float, float, Host, Pairing]


class _Plan(NamedTuple):
    cost: float
    offers: list[_Offer]


class Castor(Policy):
    def __init__(self) -> None:
        self._queue = ShortestFirst()
        self._waiting = 0
        self._hosts = Hosts(0)
        self._numbers: dict[Hashable, int] = {}
        self._kinds: dict[Job, int] = {}
        self._partners: dict[Job, list[Job]] = {}
        self._pairings: dict[int, dict[tuple[int, int], Pairings]] = {}
        self._gpus_ahead = 0  # asked for by the jobs that were left waiting in this pass
        self._gap = math.inf  # until the first of those could have GPUs of its own

    def schedule(self, state: ClusterState) -> None:
        gpus = state.pools[0].gpus
        if not self._numbers:
            self._hosts = Hosts(gpus)
        self._leave(state)
        for job in state.arrived:
            kind = self._kinds[job] = self._numbers.setdefault(kind_of(job), len(self._numbers))
            self._queue.add(job, state.seconds_left(job) * job.gpus, kind)
        self._waiting += len(state.arrived)
        self._gpus_ahead, self._gap = 0, math.inf
        self._queue.offer(partial(self._try, state), lambda: gpus if state.free_count() + self._hosts.unshared else 0)

    def _try(self, state: ClusterState, job: Job, gpu_seconds: float, kind: Hashable) -> bool:
        length = gpu_seconds / job.gpus
        if length > self._gap:
            return False
        missing = job.gpus - state.free_count()
        if missing <= 0:
            state.start(job)
            self._joined(state, job)
            return True
        wait = self._hosts.free_from(self._gpus_ahead + job.gpus) - state.now
        # A GPU-second that is gained brings each of the other waiting jobs forward by 1 / GPUs.
        price = (self._waiting - 1) / state.pools[0].gpus
        plan = self._plan(state, _Request(job, length, missing, price)) if missing <= self._hosts.unshared else None
        if plan is None or plan.cost >= wait * (1 - TIE):
            self._gap = min(self._gap, wait)
            self._gpus_ahead += job.gpus
            return False
        for *_, host, pairing in plan.offers:
            if pairing.host_steps != state.steps(host.job):
                state.set_steps(host.job, pairing.host_steps)
        shared = [gpu for *_, host, _ in plan.offers for gpu in host.unshared][:missing]
        state.start(job, state.free_gpus() + shared if missing < job.gpus else shared, steps=plan.offers[0][5].steps)
        self._joined(state, job)
        return True

    def _plan(self, state: ClusterState, request: _Request) -> _Plan | None:
        """A job has one sub-batch on all of its GPUs, so that must suit all of its partners."""
        offers = self._offers(state, request, None)
        if request.missing == 1:
            return _cover(request, [min(offers)]) if offers else None
        plans = (_cover(request, self._offers(state, request, steps)) for steps in sorted({o[5].steps for o in offers}))
        return min(filter(None, plans), key=lambda plan: plan.cost, default=None)

    def _offers(self, state: ClusterState, request: _Request, steps: int | None) -> list[_Offer]:
        """At those steps, or else at each number that is worth trying."""
        job, length, missing, price = request
        now, offers = state.now, []
        known = self._pairings.setdefault(self._kinds[job], {})
        own_weight = (1 + price * job.gpus) / missing
        for alike in self._groups():
            first = alike[0]
            pairings = known.get(first.shape) or known.setdefault(first.shape, _pairings(state, job, first.job))
            taken = min(missing, len(first.unshared))
            host_weight = (1 + price * first.job.gpus) / taken
            for pairing in pairings.unbeaten if steps is None else filter(None, [pairings.by_steps.get(steps)]):
                _, host_steps, slowdown, host_slowdown = pairing
                if first.slowed_until_s and host_steps != first.shape[1] and not _may_cut(state, first.job, host_steps):
                    continue
                host_loss = 1 - 1 / host_slowdown
                own_cost = (1 - 1 / slowdown) * own_weight - price
                # Among hosts that are alike, the cost is in proportion to the time together: one end has the best.
                count = -(-missing // taken)
                for host in alike[:count] if own_cost + host_loss * host_weight > 0 else alike[-count:]:
                    together = min(slowdown * length, host_slowdown * (host.ends_s - now) / host.slowdown)
                    delay = together * host_loss
                    if host.slowed_until_s:
                        delay = max(0.0, delay - min(together, host.slowed_until_s - now) * (1 - 1 / host.slowdown))
                    cost = together * own_cost + delay * host_weight
                    offers.append((cost, host.first_gpu, together, delay, host, pairing))
        return offers

    def _groups(self) -> list[list[Host]]:
        return [*self._hosts.alone.values(), *([host] for host in self._hosts.partly_shared.values())]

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
            self._hosts.update(state, job, self._kinds[job])


def _pairings(state: ClusterState, job: Job, host: Job) -> Pairings:
    pool, steps = state.pools[0], state.steps(host)
    choices = tuple(more for more in host.step_choices(pool.gpu_type, host.gpus) if more >= steps)
    return find_pairings(state.world, pool, job, host, choices)


def _may_cut(state: ClusterState, host: Job, steps: int) -> bool:
    """A pair that is known to fit only because it was measured may not at another sub-batch."""
    pool = state.pools[0]
    return all(state.world.fit(host, steps, other, state.steps(other), pool) for other in state.partners(host))


def _cover(request: _Request, offers: list[_Offer]) -> _Plan | None:
    """The cheapest offers that give the missing GPUs. A job's ranks wait for each other: the worst delay is its."""
    job, _, missing, price = request
    cost, own_delay, chosen = 0.0, 0.0, []
    for offer in sorted(offers):
        _, _, together, delay, host, pairing = offer
        taken = min(missing, len(host.unshared))
        cost += delay * (1 + price * host.job.gpus) - price * taken * together
        own_delay = max(own_delay, together * (1 - 1 / pairing.slowdown))
        chosen.append(offer)
        if not (missing := missing - taken):
            return _Plan(cost + own_delay * (1 + price * job.gpus), chosen)
    return None
