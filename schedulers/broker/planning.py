"""The cheapest on-time plan for one job, within the GPUs that earlier jobs have left."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from trainbed.schedulers.broker.bookings import Bookings
from trainbed.schedulers.broker.market import Market, Shape, Site
from trainbed.schedulers.broker.prices import HOUR, Prices
from trainbed.schedulers.broker.programme import Slots, cheapest_stretches, cost_floor
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job

EVEN_SLOTS = 12
GRACE_S = 1e-6  # for rounding: a job that ends this much after its deadline is on time
MOST_CHANGES = 12  # of price, and of free GPUs, that begin a slot
MOST_CHANGES_ALONE = 400  # of price, for a single job, which has the time
_MOST_CHANGES_READ = 2000
_GPU_HOURS = Prices([(0.0, 1.0)])


class Leg(NamedTuple):
    pool: Pool
    gpus: int
    start: float
    end: float


class Plan(NamedTuple):
    legs: tuple[Leg, ...]  # all in one cluster
    cost: float  # with the transfer

    @property
    def cluster(self) -> str:
        return self.legs[0].pool.cluster


class Rest(NamedTuple):
    """What is left of an admitted job."""

    share: float  # of its work
    ready: float  # when it can go on
    started: bool
    held: tuple[Pool, int] | None  # the GPUs that it is running on


class _Candidate(NamedTuple):
    """A cluster in which a job could be on time."""

    floor: float  # no plan there costs less
    fee: float  # for the transfer
    ready: float  # when its data is there
    shapes: list[Shape]


def due(job: Job) -> float:
    assert job.deadline is not None, "the broker gives every job a deadline"
    return job.deadline


class Planner:
    def __init__(self, market: Market, price_blind: bool = False, most_price_changes: int = MOST_CHANGES) -> None:
        """A price-blind planner takes the fewest GPU-hours instead of the fewest dollars."""
        self.market = market
        self.bookings = {pool: Bookings(pool.gpus) for pool in market.pools}
        self._price_blind = price_blind
        self._most_price_changes = most_price_changes
        self._weights: Mapping[Pool, Prices] = dict.fromkeys(market.pools, _GPU_HOURS) if price_blind else market.prices

    def cheapest(
        self, job: Job, now: float, deadline: float, sites: Iterable[Site] | None = None, rest: Rest | None = None
    ) -> Plan | None:
        """With `rest`, the job's data is taken to be in each of `sites` by `rest.ready`."""
        candidates = []
        for site in sites or self.market.sites:
            delay, fee = (rest.ready - now, 0.0) if rest else self.market.delivery(job, site.name)
            if self._price_blind:
                fee = 0.0
            shapes = [shape for offer in site.offers for shape in self.market.shapes(job, offer.pool)]
            if rest:
                shapes = [Shape(pool, gpus, seconds * rest.share) for pool, gpus, seconds in shapes]
            if any(now + delay + shape.seconds <= deadline + GRACE_S / 2 for shape in shapes):
                ways = ((1 / each.seconds, each.gpus * self._weights[each.pool].lowest / HOUR) for each in shapes)
                floor = cost_floor(ways, deadline + GRACE_S / 2 - now - delay)
                candidates.append(_Candidate(fee + floor, fee, now + delay, shapes))
        best, below = None, math.inf
        for floor, fee, ready, shapes in sorted(candidates, key=lambda candidate: candidate.floor):
            if floor >= below:
                break
            stretches = cheapest_stretches(self._slots(shapes, ready, deadline + GRACE_S / 2, rest), below - fee)
            legs = tuple(Leg(shapes[s.shape].pool, shapes[s.shape].gpus, s.start, s.end) for s in stretches or ())
            weight = fee + _total(legs, self._weights)
            if legs and weight < below:
                best, below = legs, weight * (1 - 1e-8)
        return self.priced(job, best) if best else None

    def priced(self, job: Job, legs: tuple[Leg, ...]) -> Plan:
        return Plan(legs, self.market.delivery(job, legs[0].pool.cluster).dollars + _total(legs, self.market.prices))

    def quickest_s(self, job: Job, sites: Iterable[Site] | None = None) -> float:
        """With the clusters to itself. Infinite if it runs nowhere."""
        times = (
            self.market.delivery(job, site.name).seconds + shape.seconds
            for site in sites or self.market.sites
            for offer in site.offers
            for shape in self.market.shapes(job, offer.pool)
        )
        return min(times, default=math.inf)

    def fits(self, legs: Iterable[Leg]) -> bool:
        return all(self.bookings[leg.pool].free(leg.start, leg.end) >= leg.gpus for leg in legs)

    def book(self, legs: Iterable[Leg], sign: int = 1) -> None:
        for leg in legs:
            self.bookings[leg.pool].book(leg.start, leg.end, sign * leg.gpus)

    def _slots(self, shapes: Sequence[Shape], start: float, end: float, rest: Rest | None) -> Slots:
        """Even slots, cut again where a price changes or a shape stops or starts to fit."""
        columns: dict[Pool, list[int]] = {}
        for shape in shapes:
            columns.setdefault(shape.pool, []).append(shape.gpus)
        repriced: set[float] = set()
        refitted: set[float] = set()
        for pool, counts in columns.items():
            repriced.update(islice(self._weights[pool].changes(start, end), _MOST_CHANGES_READ))
            fitting = ((time, bisect_right(counts, free)) for time, free in self.bookings[pool].steps(start, end))
            refitted.update(time for (_, before), (time, after) in pairwise(fitting) if before != after)
        even = (start + (end - start) * slot / EVEN_SLOTS for slot in range(EVEN_SLOTS))
        edges = sorted({*even, end, *_thinned(repriced, self._most_price_changes), *_thinned(refitted, MOST_CHANGES)})
        prices = []
        for begin, finish in pairwise(edges):
            row = []
            for pool, counts in columns.items():
                free, price = self.bookings[pool].free(begin, finish), self._weights[pool].mean(begin, finish) / HOUR
                row += [gpus * price if gpus <= free else math.inf for gpus in counts]
            prices.append(row)
        speeds = np.array([1 / shape.seconds for shape in shapes])
        held = next((i for i, shape in enumerate(shapes) if rest and (shape.pool, shape.gpus) == rest.held), None)
        return Slots(edges, speeds, np.array(prices), self.market.restart_s, bool(rest and rest.started), held)


def _total(legs: Iterable[Leg], prices: Mapping[Pool, Prices]) -> float:
    return sum(leg.gpus * prices[leg.pool].cost(leg.start, leg.end) for leg in legs)


def sees_more_price_changes(job: Job, market: Market, most: int) -> bool:
    """In some cluster, before its deadline."""
    for site in market.sites:
        changes = (islice(offer.prices.changes(job.arrival, due(job)), most + 1) for offer in site.offers)
        if len(set(chain(*changes))) > most:
            return True
    return False


def _thinned(times: set[float], most: int) -> list[float]:
    """The first few, and the rest at even steps."""
    ordered, half = sorted(times), most // 2
    return ordered[:half] + ordered[half :: max(1, math.ceil((len(ordered) - half) / half))]
