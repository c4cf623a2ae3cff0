"""Holds a user's policy to the budgets."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, cast

from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.budgets import Ledger
from trainbed.schedulers.broker.market import Delivery
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.state import ClusterState


class WithinBudget(Policy):
    def __init__(self, policy: Policy, terms: Terms) -> None:
        self._policy = policy
        self._terms = terms
        self._state: _PayingState | None = None

    def schedule(self, state: ClusterState) -> None:
        self._state = self._state or _PayingState(state, self._terms)
        return self._policy.schedule(cast(ClusterState, self._state))


class _PayingState:
    """The simulator's state, except that a job is refused as soon as a decision about it could not be paid for.

    The policy did not ask for that refusal, so its later decisions about the job are ignored rather than errors.
    """

    def __init__(self, state: ClusterState, terms: Terms) -> None:
        self._state = state
        self._market = terms.market
        self._ledger = Ledger(terms.budget)
        self._data_at: dict[Job, str] = {}
        self._unaffordable: set[Job] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    @property
    def budget_left(self) -> float:
        return self._ledger.left

    def send(self, job: Job, cluster: str) -> float:
        if job in self._unaffordable:
            return self._state.now
        if self._state.is_waiting(job) and any(site.name == cluster for site in self._market.sites):
            if not self._pays(job, self._delivery(job, cluster).dollars):
                return self._state.now
            self._data_at[job] = cluster
        return self._state.send(job, cluster)

    def start(
        self, job: Job, gpus: int | Iterable[int] | None = None, *, pool: Pool | None = None, steps: int | None = None
    ) -> None:
        if job in self._unaffordable:
            return
        state = self._state
        if isinstance(gpus, Iterable):
            gpus = list(gpus)
            count = len(gpus)
        else:
            count = job.gpus if gpus is None else gpus
        pool = pool or (state.pools[0] if len(state.pools) == 1 else None)
        # The simulator explains any decision that fails these tests.
        if pool and pool in state.pools and state.is_waiting(job) and isinstance(count, Integral) and count > 0:
            delay, fee = self._delivery(job, pool.cluster)
            rate = self._market.rate(job, pool, count, steps)
            end = state.now + delay + (state.iterations_left(job) / rate if rate else 0.0)
            if not self._pays(job, fee + count * self._market.price(pool, state.now, end)):
                return
            self._data_at[job] = pool.cluster
        state.start(job, gpus, pool=pool, steps=steps)
        self._settle(job)

    def set_steps(self, job: Job, steps: int | None = None) -> None:
        if job in self._unaffordable:
            return
        self._state.set_steps(job, steps)
        self._settle(job)

    def stop(self, job: Job) -> None:
        if job in self._unaffordable:
            return
        self._state.stop(job)
        self._ledger.promise(job, self._state.cost(job))

    def refuse(self, job: Job, reason: str) -> None:
        if job in self._unaffordable:
            return
        self._state.refuse(job, reason)
        self._ledger.promise(job, self._state.cost(job))

    def _delivery(self, job: Job, cluster: str) -> Delivery:
        """It is free to the cluster where the data is already."""
        return self._market.delivery(job, cluster, self._data_at.get(job))

    def _settle(self, job: Job) -> None:
        """Only a running job's end is known exactly, with its restart."""
        state = self._state
        pool, end = state.pool_of(job), state.expected_end(job)
        assert pool
        assert end is not None
        self._pays(job, len(state.gpus_of(job)) * self._market.price(pool, state.now, end))

    def _pays(self, job: Job, more: float) -> bool:
        cost = self._state.cost(job) + more
        if objection := self._ledger.objection(job, cost):
            self.refuse(job, objection)
            self._unaffordable.add(job)
        else:
            self._ledger.promise(job, cost)
        return not objection
