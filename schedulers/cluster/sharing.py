"""What the policies that share GPUs have in common: their record of running jobs, and how two jobs fit on a GPU."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from trainbed.schedulers.cluster.defaults import model_key
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.shortest_first import ShortestFirst
from trainbed.schedulers.cluster.state import ClusterState


@dataclass(eq=False, slots=True)
class Tenant:
    """A running job."""

    job: Job
    kind: Hashable
    gpus: tuple[int, ...]
    partners: list["Tenant"]
    unshared: list[int] = field(default_factory=list)  # the GPUs that it has to itself
    steps: int = 0
    shape: int = 0  # the same for all of a kind with those steps
    ends_s: float = 0.0
    slowdown: float = 1.0  # by its partners. Castor adds that by accumulation
    slowed_until_s: float = 0.0  # when its last partner ends. Only Castor keeps it


class Pairing(NamedTuple):
    """The slowdowns are by sharing and by accumulation together."""

    steps: int  # of the waiting job
    partner_steps: int  # of the running one
    slowdown: float
    partner_slowdown: float

    def is_as_good_as(self, other: "Pairing") -> bool:
        return self.slowdown <= other.slowdown and self.partner_slowdown <= other.partner_slowdown


class Pairings:
    """For each sub-batch of a waiting job, from the largest down, the first of the tenant's that leaves it room."""

    def __init__(self, state: ClusterState, job: Job, tenant: Tenant, may_cut: bool) -> None:
        """Unless the tenant `may_cut` its sub-batch, only the sharing slows it further."""
        world, pool, partner = state.world, state.pools[0], tenant.job
        choices = [tenant.steps]
        if may_cut:
            choices = [more for more in partner.step_choices(pool.gpu_type, partner.gpus) if more >= tenant.steps]
        self.by_steps: dict[int, Pairing] = {}
        self.unbeaten: list[Pairing] = []  # no larger sub-batch is as good for both jobs
        for steps in job.step_choices(pool.gpu_type, job.gpus):
            partner_steps = next((choice for choice in choices if world.fit(job, steps, partner, choice, pool)), None)
            if partner_steps is None:
                continue
            slowdown = world.slowdown(job, steps, partner, partner_steps, pool)
            slowdown *= accumulation_slowdown(state, job, steps)
            partner_slowdown = world.slowdown(partner, partner_steps, job, steps, pool)
            if may_cut:
                partner_slowdown *= accumulation_slowdown(state, partner, partner_steps)
            pairing = self.by_steps[steps] = Pairing(steps, partner_steps, slowdown, partner_slowdown)
            if not any(larger.is_as_good_as(pairing) for larger in self.unbeaten):
                self.unbeaten.append(pairing)


def accumulation_slowdown(state: ClusterState, job: Job, steps: int) -> float:
    world, pool = state.world, state.pools[0]
    return world.rate(job, pool, job.gpus) / world.rate(job, pool, job.gpus, steps)


class SharingPolicy(Policy):
    """Offers jobs to a subclass, smallest first, which starts each or leaves it waiting."""

    def __init__(self) -> None:
        self._queue = ShortestFirst()
        self._tenants: dict[Job, Tenant] = {}
        self._unshared = 0  # GPUs that have one job
        self._released = 0  # GPUs so far whose job has ended, or gone back to its full sub-batch
        self._kinds: dict[Hashable, int] = {}  # numbers are quicker to look up
        self._shapes: dict[tuple[Hashable, int], int] = {}
        self._pairings: dict[Hashable, dict[int, Pairings]] = defaultdict(dict)  # by a job's kind and a tenant's shape

    @abstractmethod
    def _try(self, state: ClusterState, job: Job, size: float, kind: Hashable) -> bool:
        """Says whether it started the job."""

    def _size(self, state: ClusterState, job: Job) -> float:
        return state.seconds_left(job)

    def _room(self, state: ClusterState) -> int:
        """A job that asks for more GPUs is not tried."""
        return state.free_count() + self._unshared

    def schedule(self, state: ClusterState) -> None:
        for job in state.ended:
            self._leave(state, self._tenants.pop(job))
        for job in state.arrived:
            alike = job.gpus, job.speeds, model_key(job.model) if job.speeds.pairs else None  # in how they share GPUs
            self._queue.add(job, self._size(state, job), self._kinds.setdefault(alike, len(self._kinds)))
        self._queue.offer(partial(self._try, state), partial(self._room, state))

    def _start(
        self, state: ClusterState, job: Job, kind: Hashable, partners: Sequence[Tenant] = (), steps: int | None = None
    ) -> None:
        """On free GPUs. With partners, it takes all of those and then the partners'."""
        gpus = None
        if partners:
            free = state.free_gpus() if state.free_count() else []
            shared = [gpu for partner in partners for gpu in partner.unshared]
            gpus = (free + shared)[: job.gpus]
        state.start(job, gpus, steps=steps)
        tenant = self._tenants[job] = Tenant(job, kind, state.gpus_of(job), list(partners))
        for partner in partners:
            partner.partners.append(tenant)
        self._refresh_around(state, tenant)

    def _leave(self, state: ClusterState, tenant: Tenant) -> None:
        self._released += tenant.job.gpus
        for partner in tenant.partners:
            partner.partners.remove(tenant)
            job = partner.job
            fewest = job.step_choices(state.pools[0].gpu_type, job.gpus)[0]
            # The pair rule counts on a job that is alone again running at full speed.
            if partner.steps != fewest and state.is_running(job) and not state.partners(job):
                state.set_steps(job, fewest)
                self._released += job.gpus
        self._refresh_around(state, tenant)

    def _refresh_around(self, state: ClusterState, tenant: Tenant) -> None:
        """After it has started or ended."""
        for changed in (tenant, *tenant.partners):
            self._refresh(state, changed)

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
