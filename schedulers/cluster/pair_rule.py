"""The pair rule alone, and SJF-FFS: both judge each partner by itself, and ignore the jobs that wait.

In the rule, A waits and needs `a` alone; B runs and has `b` left. Sharing slows them by xa and xb.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.sharing import Pairing, Pairings, SharingPolicy, Tenant
from trainbed.schedulers.cluster.state import ClusterState

TIE = 1e-9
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


class _Pairwise(SharingPolicy):
    def __init__(self) -> None:
        super().__init__()
        self._with_room: dict[Tenant, None] = {}  # those with a GPU to themselves
        self._changes: list[Tenant] = []  # each time that one gets a GPU to itself
        self._searches: dict[Hashable, _Search] = {}

    @abstractmethod
    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        """Lower is better; None declines."""

    def _try(self, state: ClusterState, job: Job, length: float, kind: Hashable) -> bool:
        last = self._searches.get(kind)
        if last and last.length > length:
            last = None  # a shorter job may suit partners that a longer one did not
        if last and self._released < last.retry_at:
            return False
        missing = job.gpus - state.free_count()
        if missing <= 0:
            self._start(state, job, kind)
            self._changes.append(self._tenants[job])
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
        self._start(state, job, kind, chosen.partners, steps)
        self._changes.append(self._tenants[job])
        return True

    def _offers(
        self, state: ClusterState, job: Job, length: float, kind: Hashable, candidates: Iterable[Tenant]
    ) -> list[_Offer]:
        """Each partner worth having, with the sub-batch that suits it best."""
        known = self._pairings[kind]
        offers = []
        for tenant in candidates:
            if not tenant.unshared:
                continue
            if tenant.shape not in known:
                known[tenant.shape] = Pairings(state, job, tenant, may_cut=False)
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

    def _leave(self, state: ClusterState, tenant: Tenant) -> None:
        super()._leave(state, tenant)
        self._changes += tenant.partners

    def _refresh(self, state: ClusterState, tenant: Tenant) -> None:
        super()._refresh(state, tenant)
        if tenant.unshared:
            self._with_room[tenant] = None
        else:
            self._with_room.pop(tenant, None)


class PairRuleSharing(_Pairwise):
    """Shares where that lowers the pair's mean completion time, with the partners and sub-batch that give the least."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        """The mean if the job starts now, unless waiting is no worse. No start between the two beats both."""
        left = (tenant.ends_s - state.now) / tenant.slowdown
        sharing = mean_if_sharing(length, left, pairing.slowdown, pairing.partner_slowdown)
        return sharing if sharing < mean_if_waiting(length, left) * (1 - TIE) else None


class FirstFitSharing(_Pairwise):
    """Shares the first GPUs on which it fits, with the largest sub-batch that does."""

    def value(self, state: ClusterState, length: float, tenant: Tenant, pairing: Pairing) -> float | None:
        return tenant.unshared[0] + 1 - 1 / pairing.steps


def mean_if_waiting(a: float, b: float) -> float:
    """Their mean completion time, from now, if A starts when B ends."""
    return b + a / 2


def mean_if_sharing(a: float, b: float, xa: float, xb: float) -> float:
    """The same if A starts now. Whichever ends last runs at full speed once it is alone."""
    if xa * a >= xb * b:
        return a / 2 + (1 - 1 / (2 * xa)) * xb * b
    return b / 2 + (1 - 1 / (2 * xb)) * xa * a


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
