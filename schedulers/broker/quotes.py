"""For one job alone: which cluster meets its deadline and for how much, or the nearest terms that would work."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from trainbed.schedulers.broker.amounts import up_to_cents
from trainbed.schedulers.broker.budgets import ROUNDING
from trainbed.schedulers.broker.market import Market
from trainbed.schedulers.broker.planning import MOST_CHANGES_ALONE, Plan, Planner, due
from trainbed.schedulers.cluster.jobs import Job

_LONGEST_WAIT_S = 366 * 86400


class Quote(NamedTuple):
    cluster: str
    plan: Plan | None  # the cheapest on time
    quickest_s: float  # infinite where the job cannot run


class Alternative(NamedTuple):
    deadline_s: float  # after its arrival
    budget: float
    cluster: str


@dataclass(frozen=True)
class Answer:
    job: Job
    quotes: tuple[Quote, ...]  # the cheapest first
    plan: Plan | None  # on time and within the budget
    alternatives: tuple[Alternative, ...]  # if there is no such plan

    @property
    def figures(self) -> dict[str, object]:
        return {
            "job": self.job.name,
            "deadline_s": due(self.job) - self.job.arrival,
            "budget": self.job.budget,
            "cluster": self.plan and self.plan.cluster,
            "cost": self.plan and self.plan.cost,
            "quotes": {quote.cluster: quote.plan and quote.plan.cost for quote in self.quotes},
            "alternatives": [each._asdict() for each in self.alternatives],
        }


def answer(job: Job, market: Market) -> Answer:
    planner = Planner(market, most_price_changes=MOST_CHANGES_ALONE)
    quotes = [
        Quote(site.name, planner.cheapest(job, job.arrival, due(job), [site]), planner.quickest_s(job, [site]))
        for site in market.sites
    ]
    quotes.sort(key=lambda quote: (quote.plan.cost if quote.plan else math.inf, quote.quickest_s))
    budget = math.inf if job.budget is None else job.budget
    plan = planner.cheapest(job, job.arrival, due(job))
    if plan and plan.cost <= budget + ROUNDING:
        return Answer(job, tuple(quotes), plan, ())
    return Answer(job, tuple(quotes), None, _alternatives(job, planner, budget))


def _alternatives(job: Job, planner: Planner, budget: float) -> tuple[Alternative, ...]:
    """The least delay at any cost; then the least delay within the budget, or else the least cost at any delay.

    Each is a plan that was found for that very deadline, so asking again with it succeeds.
    """

    def terms(seconds: float) -> Alternative:
        plan = planner.cheapest(job, job.arrival, job.arrival + seconds)
        assert plan, "an empty cluster always has room for the quickest shape"
        return Alternative(seconds, up_to_cents(plan.cost), plan.cluster)

    quickest = planner.quickest_s(job)
    if quickest == math.inf:
        return ()
    soonest = terms(math.ceil(max(quickest, due(job) - job.arrival - 1e-6, 1)))
    if soonest.budget <= budget:
        return (soonest,)
    tried = [soonest]
    while tried[-1].budget > budget and tried[-1].deadline_s < max(_LONGEST_WAIT_S, 100 * quickest):
        tried.append(terms(2 * tried[-1].deadline_s))
    target = max(budget, min(each.budget for each in tried))
    index = next(index for index, each in enumerate(tried) if each.budget <= target)
    if not index:
        return (soonest,)
    too_soon, enough = tried[index - 1].deadline_s, tried[index]
    while enough.deadline_s - too_soon > 1:
        middle = terms((too_soon + enough.deadline_s) // 2)
        if middle.budget <= target:
            enough = middle
        else:
            too_soon = middle.deadline_s
    return soonest, enough
