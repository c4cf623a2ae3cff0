"""The rivals' arithmetic, against their papers' examples and brute force."""

import itertools
import random

import pytest
from max_min_checker import check_max_min

from trainbed.controller.schemes.cassini.circle import Demand, Pattern, schedule
from trainbed.controller.schemes.crux.ranking import Cycle, correction, link_seconds, merge_levels, priorities
from trainbed.controller.schemes.hedera import natural_demands

LONG, SHORT = Cycle(gpus=10, compute=2, transfer=2), Cycle(gpus=10, compute=1, transfer=1)


def test_crux_example_gives_the_papers_link_seconds():
    assert link_seconds(LONG, SHORT, 12) == (6, 3)
    assert link_seconds(SHORT, LONG, 12) == (6, 4)


def test_crux_breaks_a_tie_of_intensity_for_the_short_job():
    assert LONG.intensity == SHORT.intensity
    assert correction(SHORT, LONG) == pytest.approx((6 - 3) / (6 - 4))
    scores = priorities({"long": LONG, "short": SHORT}, "long")
    assert scores["short"] > scores["long"] == LONG.intensity


def test_crux_demotes_a_job_that_hides_its_transfer_behind_compute():
    """It has 2 s of slack, and the other job never takes the link for longer than 1."""
    hidden, other = Cycle(4, compute=4, transfer=2, overlap=4), Cycle(4, compute=1.3, transfer=1)
    assert correction(hidden, other) == pytest.approx(0, abs=0.01)
    assert correction(Cycle(4, compute=4, transfer=2), other) > 0.2


def cut_weight(edges, levels):
    return sum(weight for (high, low), weight in edges.items() if levels[high] < levels[low])


def test_crux_merges_levels_nearly_as_well_as_brute_force():
    shares = []
    for seed in range(40):
        draws, jobs = random.Random(seed), list("abcdef")
        intensity = {job: draws.uniform(1, 10) for job in jobs}
        edges = {pair: intensity[pair[0]] for pair in itertools.combinations(jobs, 2) if draws.random() < 0.6}
        everything = (dict(zip(jobs, levels, strict=True)) for levels in itertools.product(range(3), repeat=6))
        best = max(cut_weight(edges, item) for item in everything if all(item[a] <= item[b] for a, b in edges))
        levels = merge_levels(jobs, edges, 3)
        assert set(levels.values()) <= {0, 1, 2}
        assert all(levels[high] <= levels[low] for high, low in edges)
        shares.append(cut_weight(edges, levels) / best)
    assert sum(share > 0.999 for share in shares) >= 36 and min(shares) > 0.85


@pytest.mark.parametrize("seed", range(10))
def test_crux_cuts_a_total_order_as_brute_force_does_and_breaks_ties_upwards(seed):
    draws, jobs = random.Random(seed), list("abcdefgh")
    edges = {pair: draws.randint(0, 2) for pair in itertools.combinations(jobs, 2)}  # so there is only one sorting
    rising = itertools.combinations_with_replacement(range(3), len(jobs))
    cuts = [dict(zip(jobs, levels, strict=True)) for levels in rising if len(set(levels)) == 3]
    assert merge_levels(jobs, edges, 3) == max(cuts, key=lambda levels: cut_weight(edges, levels))


def bursty(period, length, *links):
    return Pattern(period, {link: Demand(length, 1) for link in links})


def overlap(slots, lengths, first, second):
    """In milliseconds of a 1200 ms stretch, counted tick by tick."""
    ticks = (tick / 10 + 0.05 for tick in range(12000))
    return sum(all((t - slots[j].shift) % slots[j].period < lengths[j] for j in (first, second)) for t in ticks) / 10


def test_cassini_example_is_shifted_by_ten_milliseconds():
    slots = schedule({"a": bursty(40, 10, "link"), "b": bursty(60, 10, "link")}, stretch=0)
    assert (slots["a"].period, slots["b"].period) == (40, 60)
    assert (slots["a"].shift - slots["b"].shift) % 20 == pytest.approx(10)
    assert overlap(slots, {"a": 10, "b": 10}, "a", "b") == 0


def test_cassini_carries_shifts_from_link_to_link():
    patterns = {"a": bursty(40, 18, "x"), "b": bursty(40, 18, "x", "y"), "c": bursty(40, 18, "y", "z")}
    slots, lengths = schedule(patterns | {"d": bursty(80, 18, "z")}, stretch=0), dict.fromkeys("abcd", 18)
    assert [overlap(slots, lengths, *pair) for pair in ("ab", "bc", "cd")] == [0, 0, 0]


def test_cassini_stretches_a_period_only_as_far_as_it_may():
    patterns = {"a": bursty(40, 18, "link"), "b": bursty(39, 18, "link"), "lonely": bursty(40, 18, "other")}
    assert schedule(patterns, stretch=0.01) == {}
    assert {job: slot.period for job, slot in schedule(patterns, stretch=0.05).items()} == {"a": 40, "b": 40}


def test_hedera_demands_are_max_min_fair():
    for seed in range(50):
        draws = random.Random(seed)
        nics = {host: draws.choice((1, 2.5, 10)) for host in "abcde"}
        capacities = {link: rate for host, rate in nics.items() for link in ((host, "s"), ("s", host))}
        pairs = [draws.sample("abcde", 2) for _ in range(draws.randint(1, 9))]
        flows = [((source, "s"), ("s", target)) for source, target in pairs]
        links = [(rate, {n: 1 for n, flow in enumerate(flows) if link in flow}) for link, rate in capacities.items()]
        check_max_min(dict(enumerate(natural_demands(flows, capacities))), links)
