"""The broker's dynamic programme and its prices, against brute force."""

import itertools
import math
import random

import numpy as np
import pytest

from trainbed.schedulers.broker.bookings import Bookings
from trainbed.schedulers.broker.prices import Prices
from trainbed.schedulers.broker.programme import Slots, cheapest_stretches


def brute_force(slots):
    best = math.inf
    for choice in itertools.product([None, *range(len(slots.speeds))], repeat=len(slots.prices)):
        left, cost, restarting = 1.0, 0.0, 0.0
        for slot, (before, shape) in enumerate(itertools.pairwise((None, *choice))):
            if shape is None:
                continue
            if shape != before:
                restarting = slots.restart_s if cost else 0
            length = slots.edges[slot + 1] - slots.edges[slot]
            needed = restarting + left / slots.speeds[shape]
            cost += min(needed, length) * slots.prices[slot, shape]
            if needed <= length:
                best = min(best, cost)
                break
            left -= max(length - restarting, 0) * slots.speeds[shape]
            restarting = max(restarting - length, 0)
    return best


def test_the_programme_finds_what_brute_force_finds():
    changing = impossible = 0
    for seed in range(150):
        draw = random.Random(seed)
        edges = list(itertools.accumulate([0, *(draw.uniform(10, 30) for _ in range(4))]))
        speeds = np.array([1 / draw.uniform(25, 160) for _ in range(3)])
        prices = [
            [draw.uniform(1, 3) * (100 * s) ** 1.5 if draw.random() < 0.8 else math.inf for s in speeds]
            for _ in range(4)
        ]
        slots = Slots(edges, speeds, np.array(prices), draw.choice([0, 2, 8, 20]))
        stretches, best = cheapest_stretches(slots), brute_force(slots)
        assert (stretches is None) == (best == math.inf), seed
        if stretches is None:
            impossible += 1
            continue
        cost = sum(
            (min(s.end, end) - max(s.start, start)) * prices[slot][s.shape]
            for s in stretches
            for slot, (start, end) in enumerate(itertools.pairwise(edges))
            if s.start < end and start < s.end
        )
        assert cost == pytest.approx(best), seed
        work = sum((s.end - s.start - slots.restart_s * (s != stretches[0])) * speeds[s.shape] for s in stretches)
        assert work == pytest.approx(1), seed
        assert cheapest_stretches(slots, below=best * 0.999) is None
        changing += len({s.shape for s in stretches}) > 1
    assert changing > 20
    assert impossible > 5


def test_repeating_prices_add_up_hour_by_hour():
    prices = Prices([(0, 1.0), (8 * 3600, 3.0), (20 * 3600, 2.0)], 24 * 3600)
    hourly = ([1] * 8 + [3] * 12 + [2] * 4) * 4
    for start, end in itertools.combinations(range(0, 90, 7), 2):
        assert prices.cost(start * 3600, end * 3600) == pytest.approx(sum(hourly[start:end]))
        changes = [hour for hour in range(start + 1, end) if hourly[hour] != hourly[hour - 1]]
        assert [time / 3600 for time in prices.changes(start * 3600, end * 3600)] == changes


def test_bookings_agree_with_a_count_for_each_second():
    draw, bookings, free = random.Random(1), Bookings(100), [100] * 90
    for now in range(60):
        bookings.forget_before(now)
        start, end = sorted(draw.sample(range(now, 90), 2))
        assert bookings.free(start, end) == min(free[start:end])
        bookings.book(start, end, 2)
        free[start:end] = [count - 2 for count in free[start:end]]
