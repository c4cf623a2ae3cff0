"""Who may spend what: each job's own budget, and the one that all share."""

import math
from bisect import bisect_right, insort

from trainbed.schedulers.broker.amounts import show_dollars
from trainbed.schedulers.cluster.jobs import Job

ROUNDING = 1e-9  # dollars


class Purse:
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
        if job.budget is not None and cost > job.budget + ROUNDING:
            return f"over its own budget: it needs {show_dollars(cost)} and has {show_dollars(job.budget)}"
        if self._total - self._promised.get(job.name, 0.0) + cost > self.budget + ROUNDING:
            return f"over the shared budget: it needs {show_dollars(cost)} and {show_dollars(self.left)} is left"
        return None

    def promise(self, job: Job, cost: float) -> None:
        self._total += cost - self._promised.get(job.name, 0.0)
        self._promised[job.name] = cost


class Thrift:
    """Keeps one costly job from displacing many cheap ones, judging only by the jobs that have come so far.

    It expects the past to come again: once over, or at the same pace until `period_s` where that is known.
    """

    def __init__(self, purse: Purse, period_s: float | None) -> None:
        self._purse = purse
        self._period_s = period_s
        self._quotes: list[float] = []

    def objection(self, cost: float, now: float) -> str | None:
        """Ask once for each job that could be admitted: its cost is remembered."""
        if self._purse.budget == math.inf:
            return None
        cheap = self._quotes[: bisect_right(self._quotes, cost / 2)]
        insort(self._quotes, cost)
        repeats = 1.0
        if self._period_s is not None:
            repeats = min(max(self._period_s - now, 0) / max(now, 1), len(self._quotes))
        lead = f"would displace cheaper jobs: it needs {show_dollars(cost)}"
        # At most one job can cost this much, so the rule loses at most one.
        if cost > self._purse.budget / 2 + ROUNDING:
            return f"{lead}, over half of the whole budget"
        if repeats * len(cheap) >= 2 and cost + repeats * sum(cheap) > self._purse.left + ROUNDING:
            return f"{lead}, and the {show_dollars(self._purse.left)} left is kept for jobs of half that or less"
        return None
