"""The clusters on offer, and what it takes to bring a job's data to each."""

from dataclasses import dataclass

from trainbed.schedulers.broker.prices import Prices


@dataclass(frozen=True, eq=False)
class Offer:
    """The GPUs of one type in one cluster."""

    cluster: str
    gpu_type: str
    count: int
    per_node: int
    prices: Prices


@dataclass(frozen=True)
class Site:
    name: str
    region: str
    offers: tuple[Offer, ...]
    transfer_rate: float  # bits a second, for each job, from another region
    transfer_price: float  # dollars a GB


@dataclass(frozen=True)
class Market:
    sites: tuple[Site, ...]
    restart_s: float
    data_bytes: float  # of a job whose trace gives no size
    data_region: str
