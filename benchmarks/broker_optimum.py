"""How far the brokers are from the most deadlines that can be met, on small seeded cases.

The optimum is a mixed-integer programme that knows all arrivals. Restarts and transfers are free, and arrivals,
deadlines and price changes fall on whole hours. Within an hour a job may split its time between shapes in any way, and
a pool is limited in GPU-hours. With one GPU a job that is exact, as any such split can be laid out by wrapping jobs
round the GPUs. With several it is an upper bound.
"""

import argparse
import random
from collections.abc import Sequence

import numpy as np
from markdown_table import print_table
from scipy.optimize import Bounds, LinearConstraint, milp

from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import POLICIES, run_broker
from trainbed.schedulers.broker.market import Market, Offer, Site
from trainbed.schedulers.broker.planning import due
from trainbed.schedulers.broker.prices import HOUR, Prices
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job, make_job

CASES, JOBS, HOURS = 15, 8, 8
HELD_OUT_SEED = 1000


def make_case(seed: int, gpus: int) -> tuple[list[Job], Market]:
    draw, sites = random.Random(seed), []
    for name, gpu, usual in ("a", "V100", 2), ("b", "A100", 5):
        prices = Prices([(hour * HOUR, usual * draw.uniform(0.5, 1.5)) for hour in range(HOURS)])
        sites.append(Site(name, "one", (Offer(Pool(name, gpu, gpus), prices),), 1e9, 0))
    jobs = []
    for index in range(JOBS):
        arrival, work = draw.randrange(HOURS - 3), draw.uniform(0.5, 4) * gpus
        deadline = draw.randint(arrival + 2, HOURS)
        jobs.append(make_job(f"j{index}", arrival * HOUR, 1, work * HOUR, model="resnet50", deadline=deadline * HOUR))
    return jobs, Market(tuple(sites), 0, "one", None)


def most_on_time(jobs: list[Job], market: Market, budget: float | None) -> int:
    """The variables: whether each job runs in each pool; then the share of an hour that it holds each shape."""
    places = [(job, pool) for job in jobs for pool in market.pools]
    uses = [
        (job, shape, hour)
        for job, pool in places
        for shape in market.shapes(job, pool)
        for hour in range(round(job.arrival / HOUR), round(due(job) / HOUR))
    ]
    nowhere, unused = [0] * len(places), [0] * len(uses)
    rows: list[tuple[Sequence[float], float]] = [([job is each for each, _ in places] + unused, 1) for job in jobs]
    for job, pool in places:
        done = [-(each is job and shape.pool == pool) * HOUR / shape.seconds for each, shape, _ in uses]
        rows.append(([place == (job, pool) for place in places] + done, 0))
    for hour in range(HOURS):
        rows += [(nowhere + [each is job and h == hour for each, _, h in uses], 1) for job in jobs]
        rows += [(nowhere + [s.gpus * (s.pool == p and h == hour) for _, s, h in uses], p.gpus) for p in market.pools]
    if budget:
        rows.append((nowhere + [s.gpus * market.price(s.pool, h * HOUR, (h + 1) * HOUR) for _, s, h in uses], budget))
    chosen = np.array([1] * len(places) + unused)
    limits = LinearConstraint(np.array([row for row, _ in rows], float), ub=[limit for _, limit in rows])
    found = milp(-chosen, constraints=limits, integrality=chosen, bounds=Bounds(0, 1))
    assert found.success, found.message
    return round(-float(found.fun))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="the seeds that CADDS was not tuned on")
    first = HELD_OUT_SEED * parser.parse_args().held_out
    rows = []
    for gpus, budget in (1, None), (1, 20), (4, None), (4, 80):
        best = []
        met: dict[str, list[int]] = {policy: [] for policy in POLICIES}
        for seed in range(first, first + CASES):
            jobs, market = make_case(seed, gpus)
            best.append(most_on_time(jobs, market, budget))
            for policy, counts in met.items():
                counts.append(run_broker(jobs, policy, Terms(market, budget)).on_time)
                assert counts[-1] <= best[-1], f"{policy} beats the optimum in case {seed}"
        gaps = [most - count for most, count in zip(best, met["cadds"], strict=True)]
        totals = (sum(counts) for counts in met.values())
        rows.append((gpus, budget or "none", sum(best), *totals, f"{sum(gaps) / sum(best):.0%}", max(gaps)))
    print_table(("GPUs a cluster", "budget", "optimum", *POLICIES, "CADDS's gap", "most jobs behind"), rows)


if __name__ == "__main__":
    main()
