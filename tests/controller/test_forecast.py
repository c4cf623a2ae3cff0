"""The fluid forecast that Gsched acts on, against stepping through time."""

import math
import random

import pytest

from trainbed.controller.schemes.gsched.forecast import PriorityOrder, forecast, pack


def random_needs(seed):
    draws = random.Random(seed)
    return {job: dict.fromkeys(draws.sample("wxyz", draws.randint(1, 2)), draws.randint(1, 9)) for job in "abcde"}


@pytest.mark.parametrize("seed", range(20))
def test_waits_are_those_of_strict_priority(seed):
    needs = random_needs(seed)
    left, first_moves = {job: max(times.values()) for job, times in needs.items()}, {}
    for tick in range(50):
        taken = set()
        for job, times in needs.items():
            if left[job] and not taken & times.keys():
                taken |= times.keys()
                left[job] -= 1
                first_moves.setdefault(job, tick)
    outlooks, _ = forecast(PriorityOrder(needs, needs), horizon=0)
    assert {job: outlook.wait for job, outlook in outlooks.items()} == pytest.approx(first_moves)


@pytest.mark.parametrize("seed", range(20))
def test_a_short_look_ahead_leaves_out_only_what_lies_beyond_it(seed):
    needs = random_needs(seed)
    whole, all_ends = forecast(PriorityOrder(needs, needs), horizon=1.5)
    near, ends = forecast(PriorityOrder(needs, needs), horizon=1.5, longest_waits={"e": 8})
    first_beyond = min((end for end in all_ends.values() if end > 1.5), default=0)
    reach = max(first_beyond, min(whole["e"].wait, 8))
    assert ends == {job: end for job, end in all_ends.items() if end <= reach}
    assert near == {job: item if item.wait <= reach else item._replace(wait=math.inf) for job, item in whole.items()}


def test_a_job_gets_what_is_left_and_an_idle_one_takes_nothing():
    needs = {"idle": {"x": 1}, "first": {"x": 1, "y": 4}, "second": {"x": 2}, "third": {"x": 3}}
    assert PriorityOrder(needs, ["first", "second", "third"]).shares == {
        "idle": 1,
        "first": 1,
        "second": 0.75,
        "third": 0,
    }


@pytest.mark.parametrize("seed", range(20))
def test_an_order_that_jobs_leave_has_the_shares_of_one_that_they_never_joined(seed):
    draws = random.Random(seed)
    needs = {f"j{n}": {link: draws.randint(1, 3) for link in draws.sample(range(25), 3)} for n in range(30)}
    active = draws.sample(list(needs), 24)
    order = PriorityOrder(needs, active)
    for job in active:
        order.remove(job)
        del needs[job]
        assert order.shares == PriorityOrder(needs, active).shares


@pytest.mark.parametrize("seed", range(20))
def test_queues_keep_the_order_on_every_link(seed):
    needs = random_needs(seed)
    queues, jobs = pack(needs, needs, {"b": 2}), list(needs)
    assert queues["a"] == 0 and queues["b"] >= 2
    for index, job in enumerate(jobs):
        assert all(queues[above] < queues[job] for above in jobs[:index] if needs[above].keys() & needs[job].keys())
