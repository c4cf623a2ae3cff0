"""What tasks need, and what a placement leaves free."""

from collections.abc import Iterable

from trainbed.schedulers.gnn.problem import Placement, Problem, Resources


def needs_by_rank(problem: Problem) -> list[Resources]:
    needs = [problem.needs[role] for role in problem.traffic.tasks.roles]
    for store, stored in enumerate(problem.traffic.stored):
        needs[store] = plus(needs[store], Resources(memory=stored))
    return needs


def used(problem: Problem, placement: Placement) -> tuple[Resources, ...]:
    """By machine."""
    sums = [Resources()] * len(problem.machines)
    for machine, need in zip(placement, needs_by_rank(problem), strict=False):
        sums[machine] = plus(sums[machine], need)
    return tuple(sums)


def left_free(problem: Problem, placement: Placement) -> list[Resources]:
    """By machine. The placement may be of the first ranks only."""
    taken = used(problem, placement)
    return [plus(machine.free, amounts, -1) for machine, amounts in zip(problem.machines, taken, strict=True)]


def plus(amounts: Resources, more: Resources, times: int = 1) -> Resources:
    return Resources(
        amounts.cpus + times * more.cpus, amounts.gpus + times * more.gpus, amounts.memory + times * more.memory
    )


def total(amounts: Iterable[Resources]) -> Resources:
    return Resources(*map(sum, zip(*amounts, strict=True)))


def how_many_fit(need: Resources, free: Resources, most: int) -> int:
    return min([most, *(there // wanted for wanted, there in zip(need, free, strict=True) if wanted)])


def holds(free: Resources, need: Resources) -> bool:
    return all(wanted <= there for wanted, there in zip(need, free, strict=True))
