"""The pair rule alone, and SJF-FFS: shortest job first, sharing GPUs when too few are free."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.pair_rule import value_of_sharing
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.shortest_first import ShortestFirst, kind_of
from trainbed.schedulers.cluster.state import ClusterState


class Option(NamedTuple):
    """A sub-batch with which a waiting job fits beside a running one."""

    steps: int
    own_slowdown: float  # by sharing and by accumulation together
    partner_slowdown: float


class _Options(NamedTuple):
    by_steps: dict[int, Option]
    unbeaten: tuple[Option, ...]  # no other is as good for both jobs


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
        self._hosts: dict[Tenant, None] = {}  # those with a GPU to themselves
        self._unshared = 0
        self._released = 0
        self._changes: list[Tenant] = []  # each time that one gets a GPU to itself
        self._kinds: dict[Hashable, int] = {}  # numbers are quicker to look up
        self._searches: dict[Hashable, _Search] = {}
        self._shapes: dict[tuple[Hashable, int], int] = {}
        self._options: dict[Hashable, dict[int, _Options]] = {}

    @abstractmethod
    def value(self, state: ClusterState, length: float, tenant: Tenant, option: Option) -> float | None:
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
        candidates: Iterable[Tenant] = self._hosts
        if last and len(self._changes) - last.changes_seen < len(self._hosts):
            candidates = dict.fromkeys(last.accepted + self._changes[last.changes_seen :])
        offers = self._offers(state, job, length, kind, candidates)
        accepted = [offer[3] for offer in offers]
        shortfall = missing - sum(len(tenant.unshared) for tenant in accepted)
        self._searches[kind] = _Search(length, accepted, len(self._changes), self._released + shortfall)
        chosen = self._choose(state, length, kind, offers, missing) if shortfall <= 0 else None
        if not chosen:
            return False
        partners = [tenant for *_, tenant in chosen]
        shared = [gpu for tenant in partners for gpu in tenant.unshared][:missing]
        state.start(job, state.free_gpus() + shared if free else shared, steps=chosen[0][2])
        self._join(state, Tenant(job, kind), partners)
        return True

    def _offers(
        self, state: ClusterState, job: Job, length: float, kind: Hashable, candidates: Iterable[Tenant]
    ) -> list[_Offer]:
        """Each partner worth having, with the sub-batch that suits it best."""
        known = self._options.setdefault(kind, {})
        offers = []
        for tenant in candidates:
            if not tenant.unshared:
                continue
            if tenant.shape not in known:
                known[tenant.shape] = _find_options(state, job, tenant)
            best, steps = None, 0
            for option in known[tenant.shape].unbeaten:
                value = self.value(state, length, tenant, option)
                if value is not None and (best is None or value < best):
                    best, steps = value, option.steps
            if best is not None:
                offers.append((best, tenant.unshared[0], steps, tenant))
        return offers

    def _choose(
        self, state: ClusterState, length: float, kind: Hashable, offers: list[_Offer], missing: int
    ) -> list[_Offer] | None:
        """Partners by ascending value. A job has one sub-batch on all of its GPUs, so it must suit them all."""
        best = _cover(offers, missing)
        if best and len({steps for _, _, steps, _ in best[1]}) == 1:
            return best[1]
        covers = []
        for steps in sorted({steps for _, _, steps, _ in offers}):
            at_steps = [
                (value, first_gpu, steps, tenant)
                for _, first_gpu, _, tenant in offers
                if (option := self._options[kind][tenant.shape].by_steps.get(steps))
                and (value := self.value(state, length, tenant, option)) is not None
            ]
            if cover := _cover(at_steps, missing):
                covers.append(cover)
        return min(covers, key=lambda cover: cover[0])[1] if covers else None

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
        if (steps := state.steps(job)) != tenant.steps:
            tenant.steps = steps
            tenant.shape = self._shapes.setdefault((tenant.kind, steps), len(self._shapes))
        tenant.ends_s, tenant.slowdown = state.expected_end(job) or 0.0, state.slowdown(job)
        unshared = state.unshared_gpus(job)
        self._unshared += len(unshared) - len(tenant.unshared)
        tenant.unshared = unshared
        if unshared:
            self._hosts[tenant] = None
        else:
            self._hosts.pop(tenant, None)


class PairRuleSharing(SharingPolicy):
    """Shares where that lowers the pair's mean completion time, with the partners and sub-batch that give the least."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, option: Option) -> float | None:
        left = (tenant.ends_s - state.now) / tenant.slowdown
        return value_of_sharing(length, left, option.own_slowdown, option.partner_slowdown)


class FirstFitSharing(SharingPolicy):
    """Shares the first GPUs on which it fits, with the largest sub-batch that does."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, option: Option) -> float | None:
        return tenant.unshared[0] + 1 - 1 / option.steps


def _find_options(state: ClusterState, job: Job, tenant: Tenant) -> _Options:
    world, pool = state.world, state.pools[0]
    alone = world.rate(job, pool, job.gpus)
    options = [
        Option(
            steps,
            world.slowdown(job, steps, tenant.job, tenant.steps, pool)
            * (alone / world.rate(job, pool, job.gpus, steps)),
            world.slowdown(tenant.job, tenant.steps, job, steps, pool),
        )
        for steps in job.step_choices(pool.gpu_type, job.gpus)
        if world.fit(job, steps, tenant.job, tenant.steps, pool)
    ]
    unbeaten = tuple(
        option
        for index, option in enumerate(options)
        if not any(
            larger.own_slowdown <= option.own_slowdown and larger.partner_slowdown <= option.partner_slowdown
            for larger in options[:index]
        )
    )
    return _Options({option.steps: option for option in options}, unbeaten)


def _cover(offers: list[_Offer], missing: int) -> tuple[float, list[_Offer]] | None:
    """The best offers that give so many GPUs, and their value summed over those GPUs."""
    total, chosen = 0.0, []
    for offer in sorted(offers):
        value, _, _, tenant = offer
        taken = min(missing, len(tenant.unshared))
        total += taken * value
        missing -= taken
        chosen.append(offer)
        if not missing:
            return total, chosen
    return None
