"""From a schedule's name to its checked timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trainbed.schedulers.pipeline.baselines import BASELINES
from trainbed.schedulers.pipeline.problem import Hop, Problem, Replica
from trainbed.schedulers.pipeline.timeline import ScheduleError, Timeline, is_contended, play
from trainbed.workloads.pipeline import Order, Work

SCHEDULES = (*BASELINES, "jeeves")
_GRID = 4  # steps to the shortest forward pass
_MOST_PASSES_TO_RETRY = 20_000


@dataclass(frozen=True)
class Choice:
    kept: str  # the schedule whose order it has
    timeline: Timeline


def choose(name: str, problem: Problem, take_turns: bool) -> Choice:
    """JEEVES's rule is greedy and can lose to 1F1B, so the better of the two is kept."""
    if name != "jeeves":
        return Choice(name, _baseline(name, problem, take_turns))
    return min(_candidates(problem, take_turns and is_contended(problem)), key=lambda choice: choice.timeline.time)


def check(problem: Problem, timeline: Timeline) -> None:
    """Order and memory. A timeline that was played to its end has no deadlock."""
    schedule, checked = timeline.schedule, set()
    for replica, orders in zip(problem.replicas, schedule.orders, strict=True):
        for stage, (order, limit) in enumerate(zip(orders, replica.limits, strict=True)):
            if (id(order), limit) not in checked:
                checked.add((id(order), limit))
                check_order(order, stage, problem.microbatches, problem.chunks, schedule.splits_backward, limit)


def _candidates(problem: Problem, take_turns: bool) -> Iterator[Choice]:
    rounded = _rounded(problem)
    for turns in dict.fromkeys((take_turns, False)):
        played_together = len(problem.replicas) if turns else 1
        is_small = played_together * problem.parts * problem.microbatches <= _MOST_PASSES_TO_RETRY
        yield Choice("jeeves", play(problem, None, False, turns))
        if is_small and rounded != problem:
            # The rule is brittle: a backward pass that is a microsecond late loses its place to a whole forward one.
            orders = play(rounded, None, False, turns).schedule.orders
            yield Choice("jeeves", play(problem, orders, False, turns))
        if is_small or not turns:
            yield Choice("1f1b", _baseline("1f1b", problem, turns))


def _baseline(name: str, problem: Problem, take_turns: bool) -> Timeline:
    by_limits: dict[tuple[int, ...], Sequence[Order]] = {}
    for limits in {tuple(replica.limits) for replica in problem.replicas}:
        by_limits[limits] = BASELINES[name](limits, problem.microbatches, problem.chunks)
    orders = [by_limits[tuple(replica.limits)] for replica in problem.replicas]
    return play(problem, orders, name == "zero-bubble", take_turns)


def _rounded(problem: Problem) -> Problem:
    """With each hop's times on a coarse grid. What is brief beside a pass becomes nothing."""
    step = max(min(min(replica.costs.forward) for replica in problem.replicas) // _GRID, 1)

    def snap(hop: Hop) -> Hop:
        transfer, latency, occupancy = (
            round(time / step) * step for time in (hop.transfer, hop.latency, hop.occupancy)
        )
        return hop._replace(transfer=transfer, latency=latency, occupancy=occupancy)

    def snapped(replica: Replica) -> Replica:
        return replace(replica, down=[*map(snap, replica.down)], up=[*map(snap, replica.up)])

    return replace(problem, replicas=[*map(snapped, problem.replicas)])


def most_held(order: Order, split: bool) -> int:
    """Activations are kept from a forward pass's start to the end of its last backward half."""
    held = most = 0
    releases = Work.WEIGHTS if split else Work.BACKWARD
    for item in order:
        if item.work is Work.FORWARD:
            held += 1
            most = max(most, held)
        elif item.work is releases:
            held -= 1
    return most


def check_order(order: Order, stage: int, microbatches: int, chunks: int, split: bool, limit: int) -> None:
    works = 3 if split else 2
    done = [[0] * works for _ in range(chunks)]
    for position, item in enumerate(order):
        work, microbatch, chunk = item
        if chunk >= chunks or work >= works or microbatch >= microbatches:
            problem = "is no pass of this pipeline"
        elif microbatch != done[chunk][work]:
            problem = f"stands where microbatch {done[chunk][work]} is due"
        elif work and done[chunk][work - 1] <= microbatch:
            problem = f"comes before {item._replace(work=Work(work - 1)).label}"
        else:
            done[chunk][work] += 1
            continue
        raise ScheduleError(f"step {position} of stage {stage}, {item.label}, {problem}.")
    wanted, held = works * chunks * microbatches, most_held(order, split)
    if len(order) != wanted:
        raise ScheduleError(f"stage {stage} has {len(order)} of its {wanted} passes.")
    if held > limit:
        raise ScheduleError(f"stage {stage} holds {held} passes' activations, and has room for {limit}.")
