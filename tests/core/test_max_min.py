"""Progressive filling, against the definition of max-min fairness and against rates worked out on paper."""

import math
import random

import pytest
from max_min_checker import check_max_min

from trainbed.core.max_min import Demand, Link, max_min_rates


def rates_of(demands, links):
    return {flow: rate for flow, rate, _ in max_min_rates(demands, links)}


def random_case(seed):
    """Round figures, so that many links and limits tie."""
    draw = random.Random(seed)
    links = [Link(f"l{number}", draw.choice((1, 2, 10, draw.uniform(1, 10))), {}) for number in range(6)]
    demands = {flow: Demand(draw.choice((math.inf, 1, draw.uniform(0, 3)))) for flow in range(draw.randint(1, 12))}
    for flow in demands:
        for link in draw.sample(links, draw.randint(1, 3)):
            link.costs[flow] = draw.choice((1, 1 / 3, draw.uniform(0.1, 4)))
    return demands, links


def test_every_flow_has_its_limit_or_a_bottleneck_where_it_is_fastest():
    for seed in range(300):
        demands, links = random_case(seed)
        found = list(max_min_rates(demands, links))
        rates = {flow: rate for flow, rate, _ in found}
        assert sorted(flow for flow, _, _ in found) == list(demands)
        limits = {flow: demand.limit for flow, demand in demands.items()}
        check_max_min(rates, [(link.capacity, link.costs) for link in links], limits)
        for flow, rate, link in found:
            if link is None:
                assert rate == limits[flow]
            else:
                assert flow in link.costs and rate == pytest.approx(max(rates[other] for other in link.costs))
                assert sum(rates[other] * cost for other, cost in link.costs.items()) == pytest.approx(link.capacity)


@pytest.mark.parametrize(
    ("rates", "fault"),
    [((5, 6), "overfull"), ((4, 4), "could go faster"), ((4, 6), "could go faster"), ((9, 1), "over its limit")],
)
def test_the_checker_finds_faults(rates, fault):
    with pytest.raises(AssertionError, match=fault):
        check_max_min(dict(enumerate(rates)), [(10, {0: 1, 1: 1})], {0: 8})


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, {"a": 9, "b": 1.5, "c": 1.5}),
        ({"b": 1}, {"a": 9, "b": 1, "c": 2}),  # what b leaves stays in its queue
        ({"a": 1}, {"a": 1, "b": 5.5, "c": 5.5}),  # what a whole queue leaves goes to the other
        ({"a": 4}, {"a": 4, "b": 4, "c": 4}),  # even if its flow is faster than theirs would be
    ],
)
def test_queues_share_a_link_by_their_weights(limits, expected):
    demands = {flow: Demand(limits.get(flow, math.inf), queue) for flow, queue in {"a": 0, "b": 1, "c": 1}.items()}
    assert rates_of(demands, [Link("l", 12, dict.fromkeys("abc", 1), weights=(3, 1))]) == pytest.approx(expected)


def test_no_flow_in_weighted_queues_could_go_faster_without_taking_another_queues_share():
    for seed in range(300):
        demands, links = random_case(seed)
        draw = random.Random(seed)
        for demand in demands.values():
            demand.queue = draw.randrange(3)
        for link in links:
            link.weights = [draw.choice((1, 3, 10)) for _ in range(3)]
        rates = rates_of(demands, links)
        parts = []  # each queue that has the most for its weight on a full link, as a link of its own
        for link in links:
            queues = [{f: cost for f, cost in link.costs.items() if demands[f].queue == queue} for queue in range(3)]
            loads = [sum(rates[flow] * cost for flow, cost in costs.items()) for costs in queues]
            assert sum(loads) <= link.capacity * (1 + 1e-6)
            if sum(loads) >= link.capacity * (1 - 1e-6):
                most = max(load / weight for load, weight in zip(loads, link.weights, strict=True))
                for load, weight, costs in zip(loads, link.weights, queues, strict=True):
                    parts += [(load, costs)] if load / weight >= most * (1 - 1e-6) else []
        check_max_min(rates, parts, {flow: demand.limit for flow, demand in demands.items()})


@pytest.mark.parametrize(
    ("queues", "links"),
    [
        (
            (2, 3, 3, 2, 1, 0, 2, 3),
            [(1, {0: 1, 1: 1, 3: 1, 4: 2, 5: 1}), (1, {0: 2, 2: 1, 3: 1, 4: 1, 5: 1, 6: 2, 7: 1})],
        ),
        (
            (2, 2, 2, 0, 0, 1, 3, 0),
            [(1, {0: 1, 1: 1, 2: 2, 3: 1, 4: 1, 5: 2, 6: 1}), (1, {0: 2, 1: 2, 2: 1, 4: 1, 5: 1, 6: 1, 7: 2})],
        ),
    ],
)
def test_links_whose_queues_settle_slowly_end_up_full(queues, links):
    demands = {flow: Demand(queue=queue) for flow, queue in enumerate(queues)}
    rates = rates_of(demands, [Link(str(number), *link, (8, 4, 2, 1)) for number, link in enumerate(links)])
    for capacity, costs in links:
        assert sum(rates[flow] * cost for flow, cost in costs.items()) == pytest.approx(capacity)


def test_of_equal_links_the_first_by_name_is_the_bottleneck():
    links = [Link(name, 4, {"flow": 1}) for name in "yxz"]
    assert [link.name for _, _, link in max_min_rates({"flow": Demand()}, links)] == ["x"]
