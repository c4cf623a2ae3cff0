"""An upper bound on the deadlines that any broker can meet, with each job in one cluster and on the counts on offer.

It knows all jobs, ignores that they compete for GPUs, and restarts them for free. Then each has a least cost, and the
most deadlines are met by paying for the cheapest first.
"""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from trainbed.schedulers.broker.budgets import ROUNDING
from trainbed.schedulers.broker.market import Market
from trainbed.schedulers.broker.planning import GRACE_S, due
from trainbed.schedulers.broker.prices import HOUR
from trainbed.schedulers.broker.programme import CostFloor, Slots
from trainbed.schedulers.cluster.jobs import Job


def least_on_time_cost(job: Job, market: Market) -> float:
    costs = [math.inf]
    for site in market.sites:
        delay, fee = market.delivery(job, site.name)
        start, end = job.arrival + delay, due(job) + GRACE_S
        shapes = [shape for offer in site.offers for shape in market.shapes(job, offer.pool)]
        if shapes and start < end:
            edges = sorted({start, end, *(time for offer in site.offers for time in offer.prices.changes(start, end))})
            prices = [[s.gpus * market.prices[s.pool].mean(*slot) / HOUR for s in shapes] for slot in pairwise(edges)]
            slots = Slots(edges, np.array([1 / s.seconds for s in shapes]), np.array(prices), 0)
            costs.append(fee + CostFloor(slots, np.diff(edges)).of_whole_job())
    return min(costs)


def upper_bound(jobs: Iterable[Job], market: Market, budget: float | None) -> int:
    costs = ((least_on_time_cost(job, market), job.budget) for job in jobs)
    payable = sorted(cost for cost, own in costs if cost < math.inf and (own is None or cost <= own + ROUNDING))
    return sum(budget is None or total <= budget + ROUNDING for total in accumulate(payable))
