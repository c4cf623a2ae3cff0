"""Judges a schedule from its segments and the jobs alone. It shares no logic with the simulator."""

import math
from collections import defaultdict
from itertools import combinations, pairwise

from trainbed.schedulers.cluster.jobs import measured_slowdowns, measured_together
from trainbed.schedulers.cluster.speeds import gpu_memory

CLOSE = 1e-6


def check_schedule(
    schedule,
    jobs,
    *,
    jobs_a_gpu=2,
    slowdown=1.5,
    restart_s=0.0,
    preemptive=True,
    price=None,
    transfer_s=None,
    budget=None,
    job_budgets=False,
):
    """Raise AssertionError at the first fault.

    `slowdown` is that of pairs that nobody measured, and `restart_s` a number or a function of the job.
    `price(segment)` gives the dollars that a segment should cost, and `transfer_s(job, cluster)` the least time to
    bring a job's data there. `budget` is shared by all jobs; `job_budgets` holds each to its own.
    """
    assert sorted(o.job.name for o in schedule.outcomes) == sorted(j.name for j in jobs), "jobs are lost or invented"
    sizes = {(pool.cluster, pool.gpu_type): pool.gpus for pool in schedule.pools}
    beside = _neighbours(schedule, jobs_a_gpu)
    total = 0.0
    for outcome in schedule.outcomes:
        job = outcome.job
        for segment in outcome.segments:
            _check_segment(job, segment, sizes, beside[id(segment)], slowdown)
            if price:
                assert _close(segment.cost, price(segment)), f"{job.name} is charged wrongly"
        _check_work(outcome)
        _check_sequence(outcome, restart_s(job) if callable(restart_s) else restart_s, preemptive, transfer_s)
        cost = sum(part.cost for part in (*outcome.segments, *outcome.transfers))
        if job_budgets and job.budget is not None:
            assert cost <= job.budget + CLOSE, f"{job.name} exceeds its budget: {cost} of {job.budget}"
        total += cost
    assert budget is None or total <= budget + CLOSE, f"the shared budget is exceeded: {total} of {budget}"


def check_same_past(full, cut, time_s):
    """`cut` had only the jobs that arrive before `time_s`, so until then it must have done the same."""
    assert _past(full, time_s) == _past(cut, time_s), "jobs that had not arrived changed the past"


def _past(schedule, time_s):
    return {
        outcome.job.name: (
            [
                (s.start_s, min(s.end_s, time_s), s.cluster, s.gpu_type, s.gpus, s.steps, s.iterations_per_s)
                for s in outcome.segments
                if s.start_s < time_s
            ],
            [transfer for transfer in outcome.transfers if transfer.start_s < time_s],
        )
        for outcome in schedule.outcomes
        if outcome.job.arrival < time_s
    }


def _close(a, b):
    return math.isclose(a, b, rel_tol=CLOSE, abs_tol=CLOSE)


def _neighbours(schedule, jobs_a_gpu):
    """For each segment, the other jobs' segments that it meets on a GPU."""
    uses = defaultdict(list)
    for outcome in schedule.outcomes:
        for segment in outcome.segments:
            for gpu in segment.gpus:
                uses[segment.cluster, segment.gpu_type, gpu].append((outcome.job, segment))
    beside = defaultdict(dict)
    for gpu, tenants in uses.items():
        present = []
        for job, segment in sorted(tenants, key=lambda use: (use[1].start_s, use[1].end_s)):
            if segment.end_s == segment.start_s:
                continue
            present = [*(use for use in present if use[1].end_s > segment.start_s), (job, segment)]
            assert len(present) <= jobs_a_gpu, f"GPU {gpu} is over-committed at {segment.start_s}"
            for one, other in combinations(present, 2):
                beside[id(one[1])][id(other[1])] = other
                beside[id(other[1])][id(one[1])] = one
    return beside


def _check_segment(job, segment, sizes, neighbours, assumed):
    name, gpu, count = job.name, segment.gpu_type, len(segment.gpus)
    assert job.arrival <= segment.start_s <= segment.end_s, f"{name} runs before it arrives"
    assert -CLOSE <= segment.overhead_s <= segment.end_s - segment.start_s + CLOSE, f"{name} has a wrong overhead"
    assert 0 < count == len(set(segment.gpus)), f"{name} has no GPU, or one twice"
    assert all(0 <= g < sizes[segment.cluster, gpu] for g in segment.gpus), f"{name} has a GPU that does not exist"
    passes = count * segment.steps
    assert (segment.sub_batch - 1) * passes < job.batch <= segment.sub_batch * passes, f"{name}'s batch is changed"
    memory = job.memory(count, segment.steps)
    assert memory <= gpu_memory(gpu), f"{name} is out of memory"
    slowdowns = [1.0]
    for other, its in neighbours.values():
        as_asked = (count, len(its.gpus)) == (job.gpus, other.gpus)
        pair = gpu, job, segment.steps, other, its.steps
        measured, seen_to_fit = as_asked and measured_slowdowns(*pair), as_asked and measured_together(*pair)
        together = memory + other.memory(len(its.gpus), its.steps)
        assert seen_to_fit or together <= gpu_memory(gpu), f"{name} is out of memory beside {other.name}"
        slowdowns.append(measured[0] if measured else assumed)
    if segment.end_s > segment.start_s:
        assert set(segment.partners) == {other.name for other, _ in neighbours.values()}, f"{name} has other partners"
        wanted = job.rate(gpu, count, segment.steps) / max(slowdowns)
        assert math.isclose(segment.iterations_per_s, wanted, rel_tol=CLOSE), f"{name} runs at the wrong speed"
        if not neighbours and (gpu, count, segment.steps) == (job.gpu, job.gpus, job.step_choices(gpu, count)[0]):
            stated = job.iterations / job.duration
            assert math.isclose(segment.iterations_per_s, stated, rel_tol=CLOSE), f"{name} is not at its trace's speed"


def _check_work(outcome):
    job = outcome.job
    done = sum((s.end_s - s.start_s - s.overhead_s) * s.iterations_per_s for s in outcome.segments)
    if outcome.refusal:
        assert done <= job.iterations * (1 + CLOSE), f"{job.name} has work invented"
    else:
        assert _close(done, job.iterations), f"{job.name} has work lost or invented: {done} of {job.iterations}"


def _check_sequence(outcome, restart_s, preemptive, transfer_s):
    job, segments = outcome.job, outcome.segments
    assert preemptive or not (outcome.refusal and segments), f"{job.name} is preempted for good"
    assert preemptive or not outcome.restarts, f"{job.name} is preempted and restarted"
    owed = 0.0
    for before, after in pairwise(segments):
        assert before.end_s <= after.start_s, f"{job.name} is in two places at once"
        place, next_place = ((s.cluster, s.gpu_type, s.gpus) for s in (before, after))
        if before.end_s < after.start_s or place != next_place:
            assert preemptive, f"{job.name} is preempted at {before.end_s}"
            owed = restart_s
        owed -= after.overhead_s
        trains = after.end_s - after.start_s > after.overhead_s + CLOSE
        assert owed <= CLOSE or not trains, f"{job.name} restarts for free at {after.start_s}"
    if not outcome.transfers:
        idle_s = sum(segment.overhead_s for segment in segments)
        assert idle_s <= outcome.restarts * restart_s + CLOSE, f"{job.name} idles for longer than its restarts take"
    for segment in segments if transfer_s else ():
        needed, trains_from = transfer_s(job, segment.cluster), segment.start_s + segment.overhead_s
        if needed and segment.end_s > trains_from + CLOSE:
            assert any(
                t.cluster == segment.cluster and job.arrival <= t.start_s <= trains_from - needed + CLOSE
                for t in outcome.transfers
            ), f"{job.name} trains in {segment.cluster} before its data is there"
