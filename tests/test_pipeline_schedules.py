"""Pipeline programs, played on an ideal timeline."""

from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

from trainbed.workloads.pipeline import SCHEDULES, compile_pipeline
from trainbed.workloads.program import Kind


def programs(schedule, stages, microbatches, forward=1, backward=2, cap=10**6):
    orders = [SCHEDULES[schedule](stage, stages, microbatches, cap) for stage in range(stages)]
    return compile_pipeline(orders, forward, backward, activation=1)


def play(ranks, wan_after=None, transfer=0, latency=0):
    """The time of one iteration. Fails on a deadlock or an unmatched message."""
    arrivals, link_free = {}, {}
    clocks, positions = [0] * len(ranks), [0] * len(ranks)
    while any(position < len(program) for position, program in zip(positions, ranks, strict=True)):
        before = list(positions)
        for rank, program in enumerate(ranks):
            for step in program[positions[rank] :]:
                inputs = [(program[index].peer, rank, program[index].tag) for index in step.needs]
                if not all(message in arrivals for message in inputs):
                    break
                clocks[rank] = max([clocks[rank], *(arrivals.pop(message) for message in inputs)]) + step.duration
                if step.kind is Kind.SEND:
                    link, crosses = (rank, step.peer), min(rank, step.peer) == wan_after
                    link_free[link] = max(link_free.get(link, 0), clocks[rank]) + transfer * crosses
                    arrivals[(*link, step.tag)] = link_free[link] + latency * crosses
                positions[rank] += 1
        assert positions != before, "deadlock"
    assert not arrivals
    return max(clocks)


def test_the_jeeves_papers_figures_for_1f1b():
    assert play(programs("1f1b", 4, 7)) == 30
    assert play(programs("1f1b", 4, 7), wan_after=1, transfer=1) == 36
    assert play(programs("1f1b", 6, 12, 2, 4), wan_after=2, transfer=3, latency=2) == 152


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(SCHEDULES)), st.integers(2, 7), st.integers(1, 12), st.integers(1, 14))
def test_every_schedule_finishes_within_its_cap(schedule, stages, microbatches, cap):
    ranks = programs(schedule, stages, microbatches, cap=cap)
    time, ideal = play(ranks), 3 * (microbatches + stages - 1)
    assert time == ideal if cap >= microbatches else time >= ideal
    for stage, program in enumerate(ranks):
        labels = [step.label for step in program if step.kind is Kind.COMPUTE]
        assert sorted(labels) == sorted(f"{way}{n}" for way in "FB" for n in range(microbatches))
        held = max(accumulate(1 if label[0] == "F" else -1 for label in labels))
        assert held == min(cap, microbatches, stages - stage if schedule == "1f1b" else cap)
        kinds = [step.kind for step in program]
        assert Kind.RECEIVE not in kinds[kinds.index(Kind.COMPUTE) :]
