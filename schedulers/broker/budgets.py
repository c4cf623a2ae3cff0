"""Who may spend what: each job's own budget, and the one that all share."""

import math
from bisect import insort

import numpy as np

from trainbed.schedulers.broker.amounts import show_dollars
from trainbed.schedulers.cluster.jobs import Job

ROUNDING = 1e-9  # dollars
# How many times over the past comes again, if the present lies in the middle of each eighth of the trace.
_REPEATS = np.array([(7.5 - eighth) / (eighth + 0.5) for eighth in range(8)])
# Above 1, since the job at hand is certain and those to come are a guess.
_MOST_DISPLACED = 2.5
_SILENT_GAPS = 2


class Ledger:
    """Money is set aside when a job is admitted, so an admitted job can always be paid to its end."""

    def __init__(self, budget: float | None) -> None:
        self.budget = math.inf if budget is None else budget
        self._promised: dict[str, float] = {}
        self._total = 0.0

    @property
    def left(self) -> float:
        return max(self.budget - self._total, 0.0)

    def objection(self, job: Job, cost: float) -> str | None:
        """Why the job may not cost this much in all."""
        if job.budget is not None and not within_own_budget(job, cost):
            return f"over its own budget: it needs {show_dollars(cost)} and has {show_dollars(job.budget)}"
        return self.shared_objection(cost, self._promised.get(job.name, 0.0))

    def shared_objection(self, cost: float, promised: float = 0.0) -> str | None:
        if self._total - promised + cost > self.budget + ROUNDING:
            return f"over the shared budget: it needs {show_dollars(cost)} and {show_dollars(self.left)} is left"
        return None

    def promise(self, job: Job, cost: float) -> None:
        self._total += cost - self._promised.get(job.name, 0.0)
        self._promised[job.name] = cost


def within_own_budget(job: Job, cost: float) -> bool:
    return job.budget is None or cost <= job.budget + ROUNDING


class SpendingGuard:
    """Keeps one costly job from displacing many cheap ones, judging only by the jobs that have come so far.

    It expects the past to come again: at the same pace until `period_s` where that is known. Otherwise the present is
    as likely to be early in the trace as late.
    """

    def __init__(self, ledger: Ledger, period_s: float | None) -> None:
        self._ledger = ledger
        self._period_s = period_s
        self._costs_seen: list[float] = []
        self._last_s: float | None = None
        self._longest_gap_s = 0.0

    def remember(self, cost: float, now: float) -> None:
        """Once for each job that could be on time."""
        insort(self._costs_seen, cost)
        self._longest_gap_s = max(self._longest_gap_s, 0 if self._last_s is None else now - self._last_s)
        self._last_s = now

    def arrivals_have_ceased(self, now: float) -> bool:
        if self._period_s is not None:
            return now >= self._period_s
        return self._last_s is not None and now - self._last_s > _SILENT_GAPS * self._longest_gap_s

    def objection(self, cost: float, now: float) -> str | None:
        left, lead = self._ledger.left, f"would displace cheaper jobs: it needs {show_dollars(cost)}"
        if left == math.inf:
            return None
        if not self._costs_seen:
            return f"{lead}, over half of the whole budget" if cost > left / 2 + ROUNDING else None
        if self._period_s is None:
            repeats, most = _REPEATS, _MOST_DISPLACED
        else:
            repeats, most = np.array([min(max(self._period_s - now, 1e-9) / max(now, 1), len(self._costs_seen))]), 1.0
        totals = np.cumsum([0.0, *self._costs_seen])
        before, after = (np.interp(money / repeats, totals, np.arange(len(totals))) for money in (left, left - cost))
        displaced = float(np.mean(repeats * (before - after)))
        if displaced > most + 1e-6:
            return f"{lead} of the {show_dollars(left)} left, which should pay for {displaced:,.1f} jobs to come"
        return None
