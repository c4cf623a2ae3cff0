"""The pair rule alone, and SJF-FFS: shortest job first, sharing GPUs when too few are free."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pair_rule import value_of_sharing
from trainbed.schedulers.cluster.pairing import Pairing, Pairings, accumulation_slowdown
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.shortest_first import ShortestFirst, kind_of
from trainbed.schedulers.cluster.state import ClusterState


@dataclass(eq=False, slots=True)
class Tenant:
    """A running job."""

    job: Job
    kind: Hashable
    steps: int = 0
    ends_s: float = 0.0
    slowdown: float = 1.0
    shape: int = 0  # the same for all of a kind with those steps
    unshared: list[int] = field(default_factory=list)
    partners: list["Tenant"] = field(default_factory=list)


# Value, first GPU (to break ties), steps, partner. A plain tuple, since millions are made.
_Offer = tuple[float, int, int, Tenant]


class _Cover(NamedTuple):
    """Partners that together give the missing GPUs."""

    value: float  # summed over those GPUs
    steps: set[int]  # that suit them best
    partners: list[Tenant]


class _Search(NamedTuple):
    """What was last found for a kind. A partner that was turned down stays so: it only gets shorter."""

    length: float
    accepted: list[Tenant]
    changes_seen: int
    retry_at: int  # the count of released GPUs at which there could be enough


class SharingPolicy(Policy):
    def __init__(self) -> None:
        self._queue = ShortestFirst()
        self._tenants: dict[Job, Tenant] = {}
        self._with_room: dict[Tenant, None] = {}  # those with a GPU to themselves
        self._unshared = 0
        self._released = 0
        self._changes: list[Tenant] = []  # each time that one gets a GPU to itself
        self._kinds: dict[Hashable, int] = {}  # numbers are quicker to look up
        self._searches: dict[Hashable, _Search] = {}
        self._shapes: dict[tuple[Hashable, int], int] = {}
        self._pairings: dict[Hashable, dict[int, Pairings]] = {}

    @abstractmethod
    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        """Lower is better; None declines."""

    def schedule(self, state: ClusterState) -> None:
        for job in state.ended:
            self._leave(state, self._tenants.pop(job))
        for job in state.arrived:
            self._queue.add(job, state.seconds_left(job), self._kinds.setdefault(kind_of(job), len(self._kinds)))
        self._queue.offer(partial(self._try, state), lambda: state.free_count() + self._unshared)

    def _try(self, state: ClusterState, job: Job, length: float, kind: Hashable) -> bool:
        last = self._searches.get(kind)
        if last and last.length > length:
            last = None  # a shorter job may suit partners that a longer one did not
        if last and self._released < last.retry_at:
            return False
        free = state.free_count()
        missing = job.gpus - free
        if missing <= 0:
            state.start(job)
            self._join(state, Tenant(job, kind), [])
            return True
        candidates: Iterable[Tenant] = self._with_room
        if last and len(self._changes) - last.changes_seen < len(self._with_room):
            candidates = dict.fromkeys(last.accepted + self._changes[last.changes_seen :])
        offers = self._offers(state, job, length, kind, candidates)
        accepted = [tenant for _, _, _, tenant in offers]
        shortfall = missing - sum(len(tenant.unshared) for tenant in accepted)
        self._searches[kind] = _Search(length, accepted, len(self._changes), self._released + shortfall)
        chosen = self._choose(state, length, kind, offers, missing) if shortfall <= 0 else None
        if not chosen:
            return False
        (steps,) = chosen.steps
        free_gpus = state.free_gpus() if free else []
        shared = [gpu for tenant in chosen.partners for gpu in tenant.unshared]
        state.start(job, free_gpus + shared[:missing], steps=steps)
        self._join(state, Tenant(job, kind), chosen.partners)
        return True

    def _offers(
        self, state: ClusterState, job: Job, length: float, kind: Hashable, candidates: Iterable[Tenant]
    ) -> list[_Offer]:
        """Each partner worth having, with the sub-batch that suits it best."""
        known = self._pairings.setdefault(kind, {})
        offers = []
        for tenant in candidates:
            if not tenant.unshared:
                continue
            if tenant.shape not in known:
                known[tenant.shape] = _find_pairings(state, job, tenant)
            best, steps = None, 0
            for pairing in known[tenant.shape].unbeaten:
                value = self.value(state, length, tenant, pairing)
                if value is not None and (best is None or value < best):
                    best, steps = value, pairing.steps
            if best is not None:
                offers.append((best, tenant.unshared[0], steps, tenant))
        return offers

    def _choose(
        self, state: ClusterState, length: float, kind: Hashable, offers: list[_Offer], missing: int
    ) -> _Cover | None:
        """Partners by ascending value. A job has one sub-batch on all of its GPUs, so it must suit them all."""
        best = _cover(offers, missing)
        if best and len(best.steps) == 1:
            return best
        covers = []
        for steps in sorted({steps for _, _, steps, _ in offers}):
            at_steps = []
            for _, first_gpu, _, tenant in offers:
                pairing = self._pairings[kind][tenant.shape].by_steps.get(steps)
                value = self.value(state, length, tenant, pairing) if pairing else None
                if value is not None:
                    at_steps.append((value, first_gpu, steps, tenant))
            covers.append(_cover(at_steps, missing))
        return min(filter(None, covers), key=lambda cover: cover.value, default=None)

    def _join(self, state: ClusterState, tenant: Tenant, partners: list[Tenant]) -> None:
        self._tenants[tenant.job], tenant.partners = tenant, partners
        self._refresh(state, tenant)
        self._changes.append(tenant)
        for partner in partners:
            partner.partners.append(tenant)
            self._refresh(state, partner)

    def _leave(self, state: ClusterState, tenant: Tenant) -> None:
        self._refresh(state, tenant)
        self._released += tenant.job.gpus
        for partner in tenant.partners:
            partner.partners.remove(tenant)
            job = partner.job
            fewest = job.step_choices(state.pools[0].gpu_type, job.gpus)[0]
            # The pair rule counts on a job that is alone again running at full speed.
            if partner.steps != fewest and state.is_running(job) and not state.partners(job):
                state.set_steps(job, fewest)
                self._released += job.gpus
            self._refresh(state, partner)
            self._changes.append(partner)

    def _refresh(self, state: ClusterState, tenant: Tenant) -> None:
        job = tenant.job
        steps = state.steps(job)
        if steps != tenant.steps:
            tenant.steps = steps
            tenant.shape = self._shapes.setdefault((tenant.kind, steps), len(self._shapes))
        tenant.ends_s, tenant.slowdown = state.expected_end(job) or 0.0, state.slowdown(job)
        unshared = state.unshared_gpus(job)
        self._unshared += len(unshared) - len(tenant.unshared)
        tenant.unshared = unshared
        if unshared:
            self._with_room[tenant] = None
        else:
            self._with_room.pop(tenant, None)


class PairRuleSharing(SharingPolicy):
    """Shares where that lowers the pair's mean completion time, with the partners and sub-batch that give the least."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        left = (tenant.ends_s - state.now) / tenant.slowdown
        return value_of_sharing(length, left, pairing.slowdown, pairing.partner_slowdown)


class FirstFitSharing(SharingPolicy):
    """Shares the first GPUs on which it fits, with the largest sub-batch that does."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        return tenant.unshared[0] + 1 - 1 / pairing.steps


def _find_pairings(state: ClusterState, job: Job, tenant: Tenant) -> Pairings:
    """The tenant keeps its sub-batch, so only the sharing slows it further."""
    world, pool = state.world, state.pools[0]
    pairings = []
    for steps in job.step_choices(pool.gpu_type, job.gpus):
        if world.fit(job, steps, tenant.job, tenant.steps, pool):
            slowdown = world.slowdown(job, steps, tenant.job, tenant.steps, pool)
            slowdown *= accumulation_slowdown(world, pool, job, steps)
            partner_slowdown = world.slowdown(tenant.job, tenant.steps, job, steps, pool)
            pairings.append(Pairing(steps, tenant.steps, slowdown, partner_slowdown))
    return Pairings(pairings)


def _cover(offers: list[_Offer], missing: int) -> _Cover | None:
    """From the best offers."""
    total, all_steps, partners = 0.0, set(), []
    for value, _, steps, tenant in sorted(offers):
        taken = min(missing, len(tenant.unshared))
        total += taken * value
        missing -= taken
        all_steps.add(steps)
        partners.append(tenant)
        if not missing:
            return _Cover(total, all_steps, partners)
    return None
