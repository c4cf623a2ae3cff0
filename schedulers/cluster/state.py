"""The cluster as a policy sees and changes it. It knows nothing of jobs that have yet to arrive."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from operator import attrgetter

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.active import ActiveJob
from trainbed.schedulers.cluster.hardware import FreeGpus, Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.schedule import Outcome, Segment, Transfer
from trainbed.schedulers.cluster.world import World

JOBS_A_GPU = 2
_ORDER = attrgetter("order")

# Chooses so many of a pool's free GPUs for a job.
Placer = Callable[["ClusterState", Job, Pool, int], Sequence[int]]


class DecisionError(InputError):
    """A policy asked for something that cannot be done."""


def packed(state: "ClusterState", job: Job, pool: Pool, count: int) -> Sequence[int]:
    """The default placer: as few nodes as can be."""
    return state._free[pool].packed(count)


class ClusterState:
    """A decision takes effect at once. `pool` may be left out where there is one only."""

    def __init__(self, pools: Sequence[Pool], world: World, placer: Placer = packed) -> None:
        self.pools = tuple(pools)
        self.world = world
        self.now = 0.0
        self.arrived: list[Job] = []  # since the last call
        self.ended: list[Job] = []  # likewise
        self._placer = placer
        self._free = {pool: FreeGpus(pool) for pool in pools}
        self._tenants: dict[Pool, list[list[ActiveJob]]] = {pool: [[] for _ in range(pool.gpus)] for pool in pools}
        self._jobs: dict[str, ActiveJob] = {}
        self._waiting: dict[str, Job] = {}
        self._running: dict[str, Job] = {}
        self._ends: list[tuple[float, int, str]] = []  # a heap: expected end, order of arrival, name
        self._timers: list[float] = []
        self._trained = False  # whether any job got on since the last call

    # What a policy may ask

    @property
    def waiting(self) -> list[Job]:
        """In the order in which they began to wait."""
        return list(self._waiting.values())

    @property
    def running(self) -> list[Job]:
        return list(self._running.values())

    def is_waiting(self, job: Job) -> bool:
        return job.name in self._waiting

    def is_running(self, job: Job) -> bool:
        return job.name in self._running

    def free_count(self, pool: Pool | None = None) -> int:
        return self._free[self._pool(pool)].count

    def free_gpus(self, pool: Pool | None = None) -> list[int]:
        return self._free[self._pool(pool)].all()

    def jobs_on(self, gpu: int, pool: Pool | None = None) -> list[Job]:
        pool = self._pool(pool)
        self._check_gpu(gpu, pool)
        return [active.job for active in self._tenants[pool][gpu]]

    def pool_of(self, job: Job) -> Pool | None:
        return self._active(job).pool

    def gpus_of(self, job: Job) -> tuple[int, ...]:
        return self._active(job).gpus

    def unshared_gpus(self, job: Job) -> list[int]:
        active = self._active(job)
        return [gpu for gpu in active.gpus if len(self._tenants[active.pool][gpu]) == 1] if active.pool else []

    def partners(self, job: Job) -> list[Job]:
        return [partner.job for partner in self._active(job).partners]

    def steps(self, job: Job) -> int:
        return self._active(job).steps

    def slowdown(self, job: Job) -> float:
        """By its partners."""
        return self._active(job).slowdown

    def iterations_left(self, job: Job) -> float:
        return self._active(job).left_at(self.now)

    def seconds_left(self, job: Job, pool: Pool | None = None) -> float:
        """Of training, alone on the GPUs that it asked for."""
        active = self._active(job)
        rate = self.world.rate(job, active.pool or self._pool(pool), job.gpus)
        return active.left_at(self.now) / rate if rate else math.inf

    def expected_end(self, job: Job) -> float | None:
        """If nothing changes; None for a job that is not running."""
        return self._active(job).ends_s

    def gpu_seconds(self, job: Job) -> float:
        """What it has held so far."""
        active = self._active(job)
        return active.gpu_seconds + len(active.gpus) * (self.now - active.since_s)

    def cost(self, job: Job) -> float:
        """Dollars so far."""
        active = self._active(job)
        held = len(active.gpus) * self.world.price(active.pool, active.since_s, self.now) if active.pool else 0.0
        return held + sum(s.cost for s in active.segments) + sum(t.cost for t in active.transfers)

    def place(self, job: Job, count: int, pool: Pool | None = None) -> list[int]:
        """The free GPUs that the simulation's placer would give a job."""
        pool = self._pool(pool)
        free = self.free_count(pool)
        if count > free:
            raise DecisionError(
                f"job '{job.name}' needs {count} free GPUs and there are {free}. Ask free_count() first."
            )
        return list(self._placer(self, job, pool, count)) if count > 0 else []

    # What a policy may decide

    def start(
        self, job: Job, gpus: int | Iterable[int] | None = None, *, pool: Pool | None = None, steps: int | None = None
    ) -> None:
        """Run a waiting job on a number of free GPUs (as many as it asked for), or on the GPUs listed.

        `steps` of gradient accumulation default to the fewest that fit in memory alone.
        """
        active, pool = self._active(job), self._pool(pool)
        if not self.is_waiting(job):
            remedy = "To move it, stop it first." if active.pool else "Start only jobs of state.waiting."
            raise DecisionError(f"job '{job.name}' is not waiting. {remedy}")
        chosen = self._chosen(job, job.gpus if gpus is None else gpus, pool)
        tenants = self._tenants[pool]
        partners = _in_order(other for gpu in chosen for other in tenants[gpu])
        steps, rate = self._checked_speed(job, pool, len(chosen), steps, partners)
        self.send(job, pool.cluster)
        for partner in partners:
            self._close_segment(partner)
        for gpu in chosen:
            if not tenants[gpu]:
                self._free[pool].flip(gpu)
            tenants[gpu].append(active)
        self._running[job.name] = self._waiting.pop(job.name)
        active.pool, active.gpus, active.steps, active.rate_alone = pool, chosen, steps, rate
        active.since_s = active.started_s = self.now
        active.trains_from_s = max(self.now, active.data_ready_s) + (self.world.restart_s if active.starts else 0.0)
        active.starts += 1
        for changed in (active, *partners):
            self._open_segment(changed)

    def stop(self, job: Job) -> None:
        """Checkpoint a running job and have it wait. To reconfigure a job, stop it and start it."""
        self._release(self._running_job(job))
        self._waiting[job.name] = job

    def set_steps(self, job: Job, steps: int | None = None) -> None:
        """Cut a running job's batch differently. That happens between iterations, so there is no restart."""
        active = self._running_job(job)
        assert active.pool
        steps, rate = self._checked_speed(job, active.pool, len(active.gpus), steps, active.partners)
        for changed in (active, *active.partners):
            self._close_segment(changed)
        active.steps, active.rate_alone = steps, rate
        for changed in (active, *active.partners):
            self._open_segment(changed)

    def send(self, job: Job, cluster: str) -> float:
        """Bring a waiting job's data to a cluster ahead of its start, holding no GPU. Gives when it is there."""
        active = self._active(job)
        if not self.is_waiting(job):
            raise DecisionError(f"job '{job.name}' is not waiting, so its data cannot be moved. Stop it first.")
        if cluster != active.data_cluster:
            if all(pool.cluster != cluster for pool in self.pools):
                raise DecisionError(f"there is no cluster {cluster!r}. Use that of one of state.pools.")
            seconds, cost = self.world.transfer(job, active.data_cluster, cluster, self.now)
            active.data_cluster, active.data_ready_s = cluster, self.now + seconds
            if seconds or cost:
                active.transfers.append(Transfer(self.now, active.data_ready_s, cluster, cost))
        return active.data_ready_s

    def refuse(self, job: Job, reason: str) -> None:
        """Give a job up for good, waiting or running."""
        active = self._active(job)
        if not isinstance(reason, str) or not reason:
            raise DecisionError(f"job '{job.name}' is refused with the reason {reason!r}. Say why, in words.")
        if self.is_running(job):
            self._release(active)
        elif self._waiting.pop(job.name, None) is None:
            raise DecisionError(f"job '{job.name}' has ended or is refused already. Refuse only jobs that have not.")
        active.refusal = reason

    def wake_at(self, time_s: float) -> None:
        if not isinstance(time_s, Real) or not self.now < time_s < math.inf:
            raise DecisionError(f"wake_at({time_s!r}) is not in the future. Give a time after state.now.")
        heapq.heappush(self._timers, float(time_s))

    # For the simulator

    def _next_event(self) -> float:
        return min(self._next_end(), self._timers[0] if self._timers else math.inf)

    def _next_end(self) -> float:
        while self._ends:
            ends_s, _, name = self._ends[0]
            if self._jobs[name].ends_s == ends_s:
                return ends_s
            heapq.heappop(self._ends)  # the job has changed its speed since, or stopped
        return math.inf

    def _advance(self, now: float) -> None:
        self.now, self.arrived, self.ended = now, [], []
        self._trained = any(self._jobs[name].trains_from_s < now for name in self._running)
        while self._timers and self._timers[0] <= now:
            heapq.heappop(self._timers)
        while self._next_end() <= now:
            _, _, name = heapq.heappop(self._ends)
            active = self._jobs[name]
            self._release(active, done=True)
            self.ended.append(active.job)

    def _admit(self, job: Job, refusal: str | None) -> None:
        self._jobs[job.name] = ActiveJob(job, len(self._jobs), job.iterations, refusal=refusal)
        if refusal is None:
            self._waiting[job.name] = job
            self.arrived.append(job)

    def _outcomes(self) -> tuple[Outcome, ...]:
        return tuple(
            Outcome(a.job, tuple(a.segments), tuple(a.transfers), max(0, a.starts - 1), a.refusal)
            for a in self._jobs.values()
        )

    # Book-keeping

    def _release(self, active: ActiveJob, done: bool = False) -> None:
        pool, partners = active.pool, active.partners
        assert pool
        self._close_segment(active, keep_empty=done and not active.segments)
        for partner in partners:
            self._close_segment(partner)
        for gpu in active.gpus:
            tenants = self._tenants[pool][gpu]
            tenants.remove(active)
            if not tenants:
                self._free[pool].flip(gpu)
        active.pool, active.gpus, active.partners, active.ends_s = None, (), (), None
        if done:
            active.left = 0.0
        elif active.started_s == self.now:
            active.starts -= 1  # taken back in the same instant, so it never happened
        del self._running[active.job.name]
        for partner in partners:
            self._open_segment(partner)

    def _close_segment(self, active: ActiveJob, keep_empty: bool = False) -> None:
        pool, job, held_s = active.pool, active.job, self.now - active.since_s
        assert pool
        if held_s <= 0 and not keep_empty:
            return
        active.segments.append(
            Segment(
                *(active.since_s, self.now, pool.cluster, pool.gpu_type, active.gpus),
                sub_batch=job.sub_batch(len(active.gpus), active.steps),
                steps=active.steps,
                iterations_per_s=active.rate_alone / active.slowdown,
                overhead_s=min(active.trains_from_s, self.now) - active.since_s,
                cost=len(active.gpus) * self.world.price(pool, active.since_s, self.now),
                partners=tuple(partner.job.name for partner in active.partners),
                slowdown=active.slowdown,
                slowdown_measured=active.slowdown_measured,
            )
        )
        active.left = 0.0 if active.ends_s == self.now else active.left_at(self.now)
        active.gpu_seconds += len(active.gpus) * held_s
        active.since_s, active.trains_from_s = self.now, max(active.trains_from_s, self.now)

    def _open_segment(self, active: ActiveJob) -> None:
        pool = active.pool
        assert pool
        tenants = self._tenants[pool]
        active.partners = _in_order(other for gpu in active.gpus for other in tenants[gpu] if other is not active)
        # Its ranks wait for each other, so the worst of its partners sets the pace.
        slowdowns = (self._slowdown(active, partner, pool) for partner in active.partners)
        active.slowdown, active.slowdown_measured = max(slowdowns, default=(1.0, False))
        active.ends_s = active.trains_from_s + active.left * active.slowdown / active.rate_alone
        heapq.heappush(self._ends, (active.ends_s, active.order, active.job.name))

    def _slowdown(self, active: ActiveJob, partner: ActiveJob, pool: Pool) -> tuple[float, bool]:
        """And whether it was measured. Pairs are found by the GPUs asked for, so hold for no other count."""
        as_asked = len(active.gpus) == active.job.gpus and len(partner.gpus) == partner.job.gpus
        measured = as_asked and self.world.measured(active.job, active.steps, partner.job, partner.steps, pool)
        return (measured, True) if measured else (self.world.assumed_slowdown, False)

    # Checks of what a policy hands in

    def _active(self, job: Job) -> ActiveJob:
        active = self._jobs.get(job.name) if isinstance(job, Job) else None
        if active is None or active.job is not job:
            raise DecisionError(f"{job!r} is not a job that has arrived. Pass one of state.waiting or state.running.")
        return active

    def _running_job(self, job: Job) -> ActiveJob:
        active = self._active(job)
        if active.pool is None:
            raise DecisionError(f"job '{job.name}' is not running. Pass one of state.running.")
        return active

    def _pool(self, pool: Pool | None) -> Pool:
        if pool is None and len(self.pools) == 1:
            return self.pools[0]
        if not isinstance(pool, Pool) or pool not in self._free:
            raise DecisionError(f"the pool is {pool!r}. Pass one of state.pools as `pool`.")
        return pool

    def _check_gpu(self, gpu: object, pool: Pool) -> None:
        if not (type(gpu) is int or isinstance(gpu, Integral)) or not 0 <= int(gpu) < pool.gpus:
            raise DecisionError(f"there is no GPU {gpu!r}. Use 0 to {pool.gpus - 1}.")

    def _chosen(self, job: Job, gpus: int | Iterable[int], pool: Pool) -> tuple[int, ...]:
        if not isinstance(gpus, Integral | Iterable):
            raise DecisionError(f"job '{job.name}' is given the GPUs {gpus!r}. Give a whole number, or a list of GPUs.")
        chosen = list(gpus) if isinstance(gpus, Iterable) else self.place(job, int(gpus), pool)
        for gpu in chosen:
            self._check_gpu(gpu, pool)
            tenants = self._tenants[pool][gpu]
            if len(tenants) >= JOBS_A_GPU:
                names = " and ".join(f"'{other.job.name}'" for other in tenants)
                raise DecisionError(f"job '{job.name}' is given GPU {gpu}, which {names} share. A GPU holds two jobs.")
        if not chosen or len(set(chosen)) < len(chosen):
            raise DecisionError(f"job '{job.name}' is given the GPUs {chosen}. Give at least one, and each once.")
        return tuple(sorted(map(int, chosen)))

    def _checked_speed(
        self, job: Job, pool: Pool, gpus: int, steps: int | None, partners: Sequence[ActiveJob]
    ) -> tuple[int, float]:
        choices = job.step_choices(pool.gpu_type, gpus)
        if choices and steps is not None and steps not in choices:
            raise DecisionError(
                f"job '{job.name}' is given steps={steps!r}. Use one of {choices}, which fit in memory."
            )
        steps = int(steps or min(choices, default=1))
        rate = self.world.rate(job, pool, gpus, steps)
        if not rate:
            raise DecisionError(
                f"job '{job.name}' cannot run on {gpus} {pool.gpu_type} GPUs: they lack the memory, or outnumber "
                f"its batch of {job.batch}. Ask job.step_choices() first."
            )
        for other in partners:
            if not self.world.fit(job, steps, other.job, other.steps, pool, (gpus, len(other.gpus))):
                raise DecisionError(
                    f"job '{job.name}' with steps={steps} does not fit in a GPU's memory beside '{other.job.name}'. "
                    "Give it more steps, or ask state.world.fit() first."
                )
        return steps, rate


def _in_order(jobs: Iterable[ActiveJob]) -> tuple[ActiveJob, ...]:
    return tuple(sorted(set(jobs), key=_ORDER))
