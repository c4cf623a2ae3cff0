"""Intervals and verdicts, against published tables and seeded simulation."""

import math
import random
from statistics import stdev

import pytest

from trainbed.core.percentiles import percentile
from trainbed.studies.compare.statistics import estimate, paired_difference


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (5, 2.776), (10, 2.262), (31, 2.042)])
def test_the_margin_follows_students_table(count, t):
    values = list(range(count))
    assert estimate(values).margin == pytest.approx(t * stdev(values) / math.sqrt(count), rel=3e-4)


def test_the_interval_of_five_seeds_covers_the_true_mean_95_times_in_100():
    draw = random.Random(1)
    found = [estimate(draw.gauss(7, 2) for _ in range(5)) for _ in range(4000)]
    assert sum(abs(item.mean - 7) <= item.margin for item in found) / 4000 == pytest.approx(0.95, abs=0.01)


def test_students_sleep_data_differ_when_paired():
    first = dict(enumerate([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]))
    second = dict(enumerate([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]))
    found = paired_difference(second, first)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx((0.7001, 2.4599), abs=1e-4)
    # Its p is 0.0028, which is below 0.05/17 and above 0.05/18.
    assert [paired_difference(second, first, many).verdict for many in (1, 17, 18)] == ["higher"] * 2 + ["borderline"]
    assert paired_difference(first, second).verdict == "lower"


def test_only_shared_seeds_are_paired():
    found = paired_difference({1: 11, 2: 23, 3: 1000, 4: None}, {1: 10, 2: 20, 4: 5, 5: 5})
    assert (found.mean, found.count, found.reference, found.verdict) == (2, 2, 15, "within noise")
    assert paired_difference({1: 1}, {2: 1}) is None


def test_no_verdict_is_drawn_without_noise_to_judge_by():
    assert estimate([]) is None
    assert estimate([3, None]).margin is None
    assert paired_difference({1: 2}, {1: 1}).verdict == "one seed"
    assert paired_difference({1: 0.1 + 0.2, 2: 5}, {1: 0.3, 2: 5}).verdict == "identical"
    assert paired_difference({1: 1.1, 2: 2.1}, {1: 1, 2: 2}).verdict == "no spread"


def test_percentiles_are_by_nearest_rank():
    assert [percentile(range(1, count + 1), 99) for count in (1, 99, 100, 1000)] == [1, 99, 99, 990]
