"""The clusters on offer: their speeds and prices, and what it takes to bring a job's data to each."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from trainbed.schedulers.broker.prices import Prices
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.world import World

_USUAL_COUNTS = (1, 2, 4, 8, 16, 32, 64)


class Offer(NamedTuple):
    pool: Pool
    prices: Prices


@dataclass(frozen=True)
class Site:
    """One cluster."""

    name: str
    region: str
    offers: tuple[Offer, ...]
    transfer_rate: float  # bits a second, for each job, from another region
    transfer_price: float  # dollars a GB


class Shape(NamedTuple):
    """A way to run a job."""

    pool: Pool
    gpus: int
    seconds: float  # for the whole job


class Delivery(NamedTuple):
    seconds: float
    dollars: float


class Market(World):
    def __init__(self, sites: tuple[Site, ...], restart_s: float, data_region: str, data_bytes: float | None) -> None:
        """`data_bytes` is for jobs whose trace gives no size; without it, each model has its own default."""
        super().__init__(restart_s)
        self.sites = sites
        self.data_region = data_region
        self.data_bytes = data_bytes
        self.prices = dict(offer for site in sites for offer in site.offers)
        self.pools = tuple(self.prices)
        self._sites = {site.name: site for site in sites}

    def fit(
        self, job: Job, steps: int, partner: Job, partner_steps: int, pool: Pool, gpus: tuple[int, int] | None = None
    ) -> bool:
        """A rented GPU serves one job."""
        return False

    def price(self, pool: Pool, start_s: float, end_s: float) -> float:
        return self.prices[pool].cost(start_s, end_s)

    def transfer(self, job: Job, last_cluster: str | None, cluster: str, now: float) -> tuple[float, float]:
        return self.delivery(job, cluster, last_cluster)

    def delivery(self, job: Job, cluster: str, last_cluster: str | None = None) -> Delivery:
        """Of its data, and of its checkpoint if it was elsewhere before."""
        site = self._sites[cluster]
        if site.region == (self._sites[last_cluster].region if last_cluster else self.data_region):
            return Delivery(0.0, 0.0)
        size = job.data_bytes if self.data_bytes is None or job.stated_data_bytes is not None else self.data_bytes
        size += job.checkpoint_bytes if last_cluster else 0
        return Delivery(8 * size / site.transfer_rate, size / 1e9 * site.transfer_price)

    def shapes(self, job: Job, pool: Pool) -> list[Shape]:
        """Powers of two up to 64, and the count that it asks for. Each is faster than all with fewer GPUs."""
        return [Shape(pool, gpus, seconds) for gpus, seconds in _times(job, pool.gpu_type) if gpus <= pool.gpus]


@lru_cache(maxsize=256)
def _times(job: Job, gpu_type: str) -> list[tuple[int, float]]:
    times: list[tuple[int, float]] = []
    shortest = math.inf
    for gpus in sorted({*_USUAL_COUNTS, job.gpus}):
        rate = job.rate(gpu_type, gpus)
        if rate and job.iterations / rate < shortest:
            shortest = job.iterations / rate
            times.append((gpus, shortest))
    return times
