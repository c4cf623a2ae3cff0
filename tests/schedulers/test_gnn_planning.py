"""The GNN rate rules, simulator and placements, against figures worked out on paper and against brute force."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from random import Random

import pytest
from gnn_planning import least_time
from gnn_planning_cases import (
    GB,
    NEEDS,
    every_placement,
    iteration_time,
    random_problem,
    respects_resources,
    small_problem,
)
from max_min_checker import check_max_min

from trainbed.core.errors import InputError
from trainbed.schedulers.gnn import search
from trainbed.schedulers.gnn.fluid import Fluid
from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.loads import Loads
from trainbed.schedulers.gnn.placing import METHODS, check_placement, place, used
from trainbed.schedulers.gnn.problem import Machine, Problem, Resources, Way
from trainbed.schedulers.gnn.rates import RULES, Flow
from trainbed.schedulers.gnn.simulator import Simulation
from trainbed.workloads.gnn.tasks import Batch, GnnTraffic, Role, Tasks

MB = 10**6
ROOMY = Resources(16, 4, 64 * GB)
CHAIN = Tasks(stores=1, workers=1, samplers_a_worker=1, servers=1)


def problem_of(tasks, free, *, megabytes=1, model_megabytes=1, times=(0, 0, 0, 0), homes=None, needs=NEEDS):
    """Every NIC moves 1 MB a second. Each store sends each sampler `megabytes`, and the sampler passes on as much."""
    batches = ((Batch((megabytes * MB,) * tasks.stores, megabytes * MB, (), ()),),) * tasks.samplers
    homes = homes or (0,) * tasks.workers
    traffic = GnnTraffic(tasks, batches, 1, 1, model_megabytes * MB // 4, homes, (GB,) * tasks.stores)
    machines = tuple(Machine(f"h{index}", 8 * MB, room) for index, room in enumerate(free))
    seconds = dict(zip(Role, times, strict=True))
    return Problem(traffic, machines, needs, tuple((seconds[role],) * len(free) for role in tasks.roles))


@pytest.fixture
def brief_search(monkeypatch):
    monkeypatch.setattr(search, "_MOST_WORK", 8_000)


@pytest.mark.parametrize(
    ("rule", "flows", "rates"),
    [
        # c's NIC is slow, and the rule does not hand what a->c leaves to a->b.
        ("dgtp", [("a", "b", 1, 0), ("a", "c", 1, 1), ("d", "c", 1, 1)], [6, 2, 2]),
        ("coflow", [("a", "b", 100, 0), ("d", "b", 300, 0)], [3, 9]),
        ("coflow", [("a", "b", 100, 0), ("d", "b", 200, 0), ("e", "b", 9000, 1)], [2, 4, 6]),
        # The coflow is held to 4 by c, and its other flow then takes what is idle.
        ("coflow", [("c", "b", 300, 0), ("a", "b", 300, 0)], [4, 8]),
        # By time, not by bits: 10 / 4 is later than 24 / 12.
        ("lrtf", [("a", "c", 10, 0), ("a", "b", 24, 1), ("d", "c", 90, 0)], [0, 12, 4]),
        ("lrtf", [("a", "c", 4, 0), ("a", "b", 24, 1), ("d", "b", 90, 1)], [4, 8, 4]),
    ],
)
def test_rules_give_the_rates_worked_out_on_paper(rule, flows, rates):
    nics = {"a": 12, "b": 12, "c": 4, "d": 12, "e": 12}
    assert RULES[rule]([Flow(*flow) for flow in flows], nics) == pytest.approx(rates)


@pytest.mark.parametrize("rule", RULES)
def test_no_rule_exceeds_a_nic_and_the_baselines_leave_no_flow_room_to_grow(rule):
    for seed in range(100):
        random = Random(seed)
        nics = {machine: random.choice((1e9, 1e10, 4e11)) for machine in range(5)}
        pairs = [random.sample(range(5), 2) for _ in range(random.randrange(15))]
        flows = [Flow(a, b, random.choice((0, 8, 1e6, 3e9)), (b, random.randrange(2))) for a, b in pairs]
        rates = RULES[rule](flows, nics)
        sent, received = Counter(), Counter()
        for (a, b), rate in zip(pairs, rates, strict=True):
            assert rate >= 0
            sent[a] += rate / nics[a]
            received[b] += rate / nics[b]
        for a, b in pairs:
            assert (0 if rule == "dgtp" else 1 - 1e-6) < max(sent[a], received[b]) < 1 + 1e-6


def iteration_ends(problem, placement, iterations):
    simulation = Simulation(Layout(problem), placement)
    simulation.run(iterations)
    return simulation.iteration_ends


@pytest.mark.parametrize(
    ("placement", "megabytes", "ends"),
    [
        # Compute alone: 1 + 2 + 3 + 1 to fill, and then the worker and the server take turns.
        ((0, 0, 0, 0), 1, [7, 11, 15]),
        # Gradients and parameters add 1 s each, to every iteration.
        ((0, 0, 0, 1), 1, [9, 15, 21]),
        # Features cross in 20 s. The store gathers the next ones while its buffer drains, so the link never idles.
        ((0, 1, 1, 1), 20, [27, 47, 67]),
        # A batch of 2 s is hidden behind training, after the first.
        ((0, 0, 1, 1), 2, [9, 13, 17]),
    ],
)
def test_simulated_iterations_end_when_worked_out_on_paper(placement, megabytes, ends):
    problem = problem_of(CHAIN, [ROOMY] * 2, megabytes=megabytes, times=(1, 2, 3, 1))
    assert iteration_ends(problem, placement, 3) == pytest.approx(ends)


def test_a_sender_waits_for_all_but_a_buffer_of_its_flow():
    # It gathers for 10 s, and is then held for the 12 s that 20 MB less 8 MB take.
    problem = problem_of(CHAIN, [ROOMY] * 2, megabytes=20, times=(10, 0, 0, 0))
    assert iteration_ends(problem, (0, 1, 1, 1), 3) == pytest.approx([30, 52, 74])


def test_delays_and_inner_links_count():
    problem = problem_of(CHAIN, [ROOMY] * 2, times=(0, 0, 3, 1))
    wan = replace(problem, inner_links=(2 * MB, 4 * MB), ways={(0, 1): Way(5, ((0, 1),)), (1, 0): Way(7, ((1, 1),))})
    assert iteration_time(wan, (0, 0, 0, 1)) == pytest.approx(3 + 4 + 5 + 1 + 2 + 7, rel=0.005)
    # One message at a time, and the receiver's word that it wants the next one has to come back first.
    assert iteration_time(wan, (0, 1, 1, 1)) == pytest.approx(4 + 5 + 7, rel=0.005)


def first_ends(problem, pairs, megabytes):
    fluid = Fluid(Layout(problem))
    for flow, (pair, size) in enumerate(zip(pairs, megabytes, strict=True)):
        fluid.start(flow, *pair, size * 8 * MB, 0)
    seconds = fluid.time_to_next_mark()
    return seconds, sorted(flow for _, _, flow in fluid.advance(seconds))


def test_the_simulator_gives_flows_the_rates_that_are_enforced():
    problem = random_problem(0, 4, CHAIN)
    nics = {index: machine.rate for index, machine in enumerate(problem.machines)}
    for seed in range(20):
        random = Random(seed)
        flows = [Flow(*random.sample(range(4), 2), random.uniform(1, 9), 0) for _ in range(8)]
        times = [8 * MB * flow.left / rate for flow, rate in zip(flows, RULES["dgtp"](flows, nics), strict=True)]
        found = first_ends(replace(problem, ways={}), [flow[:2] for flow in flows], [flow.left for flow in flows])
        assert found == (pytest.approx(min(times)), [times.index(min(times))])


def test_an_inner_link_is_shared_max_min():
    # h0's NIC gives each of its four flows 0.25 MB/s. Two cross the link, which leaves 0.7 of its 1.2 to h1's flow.
    ways = {(0, 2): Way(0, ((0, 1),)), (1, 3): Way(0, ((0, 1),))}
    problem = replace(problem_of(CHAIN, [ROOMY] * 4), inner_links=(9.6 * MB,), ways=ways)
    pairs = [(0, 2), (0, 2), (0, 1), (0, 1), (1, 3)]
    assert first_ends(problem, pairs, [5, 5, 9, 9, 7]) == (pytest.approx(10), [4])


def test_inner_links_cut_the_rules_rates_as_max_min_fairness_says():
    nics = dict.fromkeys(range(6), 8 * MB)
    for seed in range(40):
        random = Random(seed)
        capacities = tuple(random.uniform(1, 6) * MB for _ in range(4))
        pairs = random.sample(list(permutations(nics, 2)), 8)
        ways = {pair: Way(0, tuple((link, 0.5) for link in random.sample(range(4), 2))) for pair in pairs}
        fluid = Fluid(Layout(replace(problem_of(CHAIN, [ROOMY] * 6), inner_links=capacities, ways=ways)))
        for flow, pair in enumerate(pairs):
            fluid.start(flow, *pair, MB, 0)
        fluid.time_to_next_mark()
        rates = {pairs[flow]: MB / seconds for seconds, _, flow in fluid.advance(1000)}
        limits = dict(zip(pairs, RULES["dgtp"]([Flow(*pair, MB, 0) for pair in pairs], nics), strict=True))
        users = [{pair: 0.5 for pair in pairs if (link, 0.5) in ways[pair].shares} for link in range(4)]
        check_max_min(rates, zip(capacities, users, strict=True), limits)


def test_the_bound_that_screens_moves_holds_in_a_long_simulation():
    for seed in range(6):
        problem = small_problem(seed)
        placement = place(problem, "random", seed)
        assert iteration_ends(problem, placement, 40)[-1] >= 39 * Loads.of(Layout(problem), placement).bound()


def tight_problem(seed):
    random = Random(seed)
    needs = {role: Resources(random.randint(1, 3), role is Role.WORKER, random.randint(0, 3) * GB) for role in Role}
    free = [Resources(random.randint(3, 8), random.randint(0, 2), random.randint(3, 9) * GB) for _ in range(3)]
    return problem_of(Tasks(2, 2, 1, 2), free, times=(1, 1, 1, 1), needs=needs)


def test_every_method_places_within_resources_exactly_when_brute_force_can(brief_search):
    outcomes = Counter()
    for seed in range(80):
        problem = tight_problem(seed)
        is_possible = any(every_placement(problem))
        outcomes[is_possible] += 1
        for method in METHODS:
            if is_possible:
                assert respects_resources(problem, place(problem, method, seed))
            else:
                with pytest.raises(InputError, match=r"Not enough (CPUs|GPUs|memory)"):
                    place(problem, method, seed)
    assert min(outcomes[True], outcomes[False]) >= 15


def test_a_given_placement_is_refused_exactly_when_the_checker_refuses_it():
    problem, random, refused = random_problem(3, 3, Tasks(3, 2, 1, 1)), Random(0), 0
    for _ in range(200):
        placement = (0, 1, 2, *(random.randrange(3) for _ in range(5)))
        if respects_resources(problem, placement):
            check_placement(problem, placement)
        else:
            refused += 1
            with pytest.raises(InputError, match=r"Not enough \w+ on h\d"):
                check_placement(problem, placement)
    assert 0 < refused < 200


@pytest.mark.parametrize(
    ("free", "words"),
    [
        ([(9, 1, 99 * GB), (9, 0, 99 * GB)], r"GPUs: the tasks \(2 workers\) need 2 GPUs in all, .* have 1 GPU free"),
        ([(9, 2, GB), (9, 2, 99 * GB)], "memory on h0: store 0 .* needs 2GB with its partition of 1GB, but h0 has 1GB"),
        ([(2, 1, 99 * GB), (1, 1, 99 * GB), *[(1, 0, 99 * GB)] * 5], "CPUs in one place: a sampler needs 2 CPUs"),
        ([(4, 2, 99 * GB), *[(1, 0, 99 * GB)] * 4], "CPUs in one place: there is enough in all.* h0 has 3 CPUs"),
        ([(9, 0, 99 * GB), (9, 2, 3 * GB)], "GPUs and memory in one place: there is enough in all"),
    ],
)
def test_a_refusal_names_the_resource_and_the_amounts(free, words):
    with pytest.raises(InputError, match=words):
        place(problem_of(Tasks(1, 2, 1, 1), [Resources(*room) for room in free]), "dgtp", 1)


def test_distdgl_keeps_workers_at_home_and_samplers_beside_them():
    # Worker 1 finds its home taken, and must not take worker 2's.
    problem = problem_of(Tasks(3, 3, 2, 2), [ROOMY] * 3, homes=(2, 2, 0))
    placement = place(problem, "distdgl", 1)
    assert placement == (0, 1, 2, 2, 2, 1, 1, 0, 0, 2, 1, 0, 0, 1)
    assert used(problem, placement)[2] == Resources(1 + 2 * 2 + 1, 1, (2 + 2 + 2) * GB)


def test_distdgl_parts_a_sampler_from_its_worker_only_when_it_must():
    problem = problem_of(Tasks(1, 1, 2, 1), [Resources(4, 1, 99 * GB), Resources(9, 0, 99 * GB)])
    assert place(problem, "distdgl", 1) == (0, 0, 1, 0, 1)


@pytest.mark.parametrize("seed", [0, 1, 8, 9])
def test_the_search_is_within_3_percent_of_brute_force(seed):
    problem = small_problem(seed)
    assert iteration_time(problem, place(problem, "dgtp", 1)) <= 1.03 * least_time(problem)


def test_the_search_repeats_itself_and_shows_progress(brief_search):
    problem, shares = random_problem(1, 4, Tasks(4, 3, 2, 2)), []
    assert place(problem, "dgtp", 5, lambda _, done: shares.append(done)) == place(problem, "dgtp", 5)
    assert shares == sorted(shares) and len(shares) > 10 and shares[-1] == 1
    assert len({place(problem, "random", seed) for seed in (1, 1, 2)}) == 2


def test_one_machine_and_no_compute_time_are_planned(brief_search):
    assert place(problem_of(CHAIN, [ROOMY]), "dgtp", 1) == (0, 0, 0, 0)
    assert place(problem_of(CHAIN, [ROOMY] * 2), "dgtp", 1) == (0, 0, 0, 0)
