"""The planner's schedules against the JEEVES paper, theory and exact optima, and their programs played step by step."""

from collections import defaultdict
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipeline_optimum import brute_force, optimum, random_model, random_problem, time_of

from trainbed.schedulers.pipeline.division import memory_aware
from trainbed.schedulers.pipeline.problem import Hop, Problem, Replica
from trainbed.schedulers.pipeline.scheduling import SCHEDULES, check, check_order, choose
from trainbed.schedulers.pipeline.timeline import ScheduleError, play
from trainbed.workloads.pipeline import Costs, Pass, Work, compile_pipeline
from trainbed.workloads.program import Kind

SEEDED = settings(derandomize=True, deadline=None, database=None)


def problem(stages, microbatches, forward=1, transfer=0, latency=0, limit=10**6, chunks=1, replicas=1, inside=0):
    """With a WAN in the middle, which the replicas share."""

    def hops(way):
        wan = Hop(transfer, latency, way, transfer, replicas)
        return [wan if part == stages // 2 - 1 else Hop(inside) for part in range(stages * chunks - 1)]

    costs = Costs(*([time] * stages * chunks for time in (forward, 2 * forward, 1)))
    return Problem([Replica(costs, hops("down"), hops("up"), [limit] * stages, [0] * stages)] * replicas, microbatches)


def time(schedule, given, take_turns=False):
    return choose(schedule, given, take_turns).timeline.time


def run_programs(programs, hop_of):
    """The time of one iteration, by the rules of `Step` alone. Fails on a deadlock or an unmatched message."""
    ends, arrivals, free = {}, {}, defaultdict(int)
    reached = {(rank, -1): 0 for rank in range(len(programs))}
    waiting = [(rank, index) for rank, program in enumerate(programs) for index in range(len(program))]
    before = {}
    for rank, index in waiting:
        lane = rank, programs[rank][index].lane
        before[rank, index], before[lane] = before.get(lane), index

    def advance(rank, index):
        step, earlier = programs[rank][index], before[rank, index]
        now = max([reached[rank, index - 1], *(ends[rank, need] for need in step.needs)])
        reached[rank, index] = now + step.duration * (step.kind is Kind.COMPUTE)
        now = max([now, *(ends[rank, gate] for gate in (*step.gates, earlier) if gate is not None)])
        if step.kind is Kind.RECEIVE:
            now = max(now, arrivals.pop((step.peer, rank, step.tag)))
        elif step.kind is Kind.SEND:
            hop = Hop() if step.channel else hop_of(rank, step.peer)
            link = hop.link or (rank, step.peer)
            free[link] = max(free[link], now) + hop.transfer
            arrivals[rank, step.peer, step.tag] = free[link] + hop.latency
        ends[rank, index] = now + step.duration

    while waiting:
        for place in waiting:
            try:
                advance(*place)
            except KeyError:
                continue
        assert ends.keys() & waiting, "deadlock"
        waiting = [place for place in waiting if place not in ends]
    assert not arrivals
    return max(ends.values())


def test_the_papers_figures():
    assert time("1f1b", problem(4, 7)) == 30
    assert [
        time(name, problem(4, 7, 1, 1, limit=limit)) for name, limit in (("1f1b", 7), ("jeeves", 5), ("jeeves", 4))
    ] == [36, 32, 35]
    assert [
        time(name, problem(6, 12, 2, 3, 2, limit)) for name, limit in (("1f1b", 12), ("jeeves", 6), ("jeeves", 8))
    ] == [152, 124, 112]


def test_a_microsecond_on_the_links_does_not_upset_the_rule():
    nearly = problem(4, 7, 1000, 1000, 2, limit=5, inside=1)
    assert play(nearly, None, False, False).time > 35_000 > 32_100 > time("jeeves", nearly)


def test_where_the_greedy_rule_loses_1f1b_is_kept_and_named():
    wan_last = problem(3, 4, 1, 1, limit=3).replicas[0]
    cases = [
        Problem([Replica(wan_last.costs, hops, hops, [3] * 3, [0] * 3)], 4)
        for hops in ([Hop(1), Hop()], [Hop(), Hop(1)])
    ]
    (lost,) = (case for case in cases if play(case, None, False, False).time == 23)
    assert (choose("jeeves", lost, False).kept, time("jeeves", lost)) == ("1f1b", 22)


@SEEDED
@given(st.integers(2, 6), st.integers(1, 3), st.integers(2, 4))
def test_without_transfers_each_baseline_has_its_papers_bubble(stages, rounds, chunks):
    count = stages * rounds
    assert time("gpipe", problem(stages, count)) == time("1f1b", problem(stages, count)) == 3 * (count + stages - 1)
    assert time("zero-bubble", problem(stages, count, limit=stages)) == 3 * count + stages - 1
    assert time("interleaved", problem(stages, count, chunks=chunks)) == 3 * (chunks * count + stages - 1)


@SEEDED
@given(
    st.sampled_from([name for name in SCHEDULES if name != "interleaved"]),
    st.lists(st.integers(1, 9), min_size=2, max_size=6),
    st.tuples(st.integers(1, 9), st.integers(1, 4), st.integers(0, 6), st.integers(0, 9)),
    st.integers(1, 3),
)
def test_programs_take_the_planned_time_and_stay_within_each_stages_memory(schedule, limits, shape, replicas):
    stages, usual = len(limits), problem(len(limits), *shape, replicas=replicas)
    own = Replica(**vars(usual.replicas[0]) | {"limits": limits})
    given = Problem([own] * replicas, usual.microbatches)
    timeline = choose(schedule, given, take_turns=True).timeline
    check(given, timeline)
    programs = compile_pipeline(timeline.schedule, [own.costs] * replicas)
    for rank, program in enumerate(programs):
        labels = [step.label[0] for step in program if step.kind is Kind.COMPUTE]
        last = "W" if schedule == "zero-bubble" else "B"
        assert max(accumulate((label == "F") - (label == last) for label in labels)) <= limits[rank % stages]
    if replicas == 1 or timeline.schedule.turns:
        assert (
            run_programs(programs, lambda a, b: own.down[a % stages] if a < b else own.up[b % stages]) == timeline.time
        )
    if schedule == "jeeves":
        assert timeline.time <= time("1f1b", given)


@pytest.mark.parametrize("seed", range(12))
def test_the_schedule_lies_between_the_optimum_and_1f1b_and_the_division_matches_brute_force(seed):
    case, model = random_problem(seed), random_model(seed)
    assert optimum(case) <= time("jeeves", case) <= time("1f1b", case)
    assert time_of(model, memory_aware(model, "jeeves", False)) == brute_force(model)


def passes(text):
    return [Pass(Work("FBW".index(word[0])), int(word[1:])) for word in text.split()]


@pytest.mark.parametrize(
    ("order", "complaint"),
    [
        ("F0 B0 B1 F1", "step 2 of stage 0, B1, comes before F1"),
        ("F1 F0 B0 B1", "F1, stands where microbatch 0 is due"),
        ("F0 B0 F1", "3 of its 4 passes"),
        ("F0 F1 B0 B1", "holds 2 passes' activations, and has room for 1"),
        ("F0 B0 F1 B1 F2", "no pass of this pipeline"),
    ],
)
def test_a_wrong_order_is_refused(order, complaint):
    with pytest.raises(ScheduleError, match=complaint):
        check_order(passes(order), 0, 2, 1, False, 1)


def test_a_deadlock_is_found():
    with pytest.raises(ScheduleError, match="stage 0 at B0, stage 1 at F1"):
        play(problem(2, 2), [[passes("F0 B0 F1 B1"), passes("F0 F1 B0 B1")]], False, False)
