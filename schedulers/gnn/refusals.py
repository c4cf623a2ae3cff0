"""Why tasks do not fit, in words that name the resource."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from trainbed.core.errors import InputError
from trainbed.core.wording import counted, first_few
from trainbed.schedulers.gnn.packing import MOVABLE, Packing, all_fit
from trainbed.schedulers.gnn.problem import Placement, Problem, Resources, holds, needs_by_rank, total, used
from trainbed.workloads.gnn.tasks import Role

_KINDS = Resources._fields  # also the keys of a host, and of `needs`
_NOUNS = {"cpus": "CPUs", "gpus": "GPUs", "memory": "memory"}
_MOST_HOSTS_LISTED = 8


def check_placement(problem: Problem, placement: Placement) -> None:
    """Refuse one that asks too much of a machine."""
    tasks = problem.traffic.tasks
    for index, (machine, needed) in enumerate(zip(problem.machines, used(problem, placement), strict=True)):
        if kind := _first_short(needed, machine.free):
            roles = [role for role, there in zip(tasks.roles, placement, strict=True) if there == index]
            raise InputError(
                f"Not enough {_NOUNS[kind]} on {machine.name}: its tasks ({_by_role(roles)}) need "
                f"{_amount(needed, kind)}, and it has {_amount(machine.free, kind)} free. "
                f"Move a task to another host, or raise hosts.{machine.name}.{kind}."
            )


def check_placeable(problem: Problem) -> None:
    """Refuse a problem if, and only if, it has no placement."""
    _check_stores(problem)
    _check_totals(problem)
    empty = Packing(problem)
    if not all_fit(empty.waiting, problem.needs, empty.free):
        raise InputError(_why_fragmented(problem, empty.waiting, empty.free))


def _check_stores(problem: Problem) -> None:
    tasks = problem.traffic.tasks
    for store, need in enumerate(needs_by_rank(problem)[: tasks.stores]):
        machine = problem.machines[store]
        if kind := _first_short(need, machine.free):
            is_memory = kind == "memory"
            partition = f" with its partition of {_size(problem.traffic.stored[store])}" if is_memory else ""
            remedy = "split the graph over more stores" if is_memory else f"lower needs.store.{kind}"
            raise InputError(
                f"Not enough {_NOUNS[kind]} on {machine.name}: {tasks.name(store)} must be there, and needs "
                f"{_amount(need, kind)}{partition}, but {machine.name} has {_amount(machine.free, kind)} free. "
                f"Raise hosts.{machine.name}.{kind}, or {remedy}."
            )


def _check_totals(problem: Problem) -> None:
    needs = needs_by_rank(problem)
    needed, free = total(needs), total(machine.free for machine in problem.machines)
    if kind := _first_short(needed, free):
        roles = [role for role, need in zip(problem.traffic.tasks.roles, needs, strict=True) if getattr(need, kind)]
        raise InputError(
            f"Not enough {_NOUNS[kind]}: the tasks ({_by_role(roles)}) need {_amount(needed, kind)} in all, and the "
            f"job's hosts have {_amount(free, kind)} free. Add hosts or raise their `{kind}`, use fewer tasks, "
            "or lower `needs`."
        )


def _why_fragmented(problem: Problem, counts: Mapping[Role, int], free: Sequence[Resources]) -> str:
    """Blames the fewest resources that rule out every placement by themselves."""
    subsets = (kinds for size in range(1, len(_KINDS) + 1) for kinds in combinations(_KINDS, size))
    kinds = next(kinds for kinds in subsets if not all_fit(counts, _needs_of(problem, kinds), free))
    needs = _needs_of(problem, kinds)
    too_big = [role for role in MOVABLE if not any(holds(room, needs[role]) for room in free)]
    if too_big:
        reason = f"a {too_big[0]} needs {_amounts(needs[too_big[0]], kinds)}, and no host has that free"
    else:
        wanted = (
            f"{counted(counts[role], role)} of {_amounts(needs[role], kinds)}" for role in MOVABLE if any(needs[role])
        )
        reason = f"there is enough in all, but a task cannot span hosts, and no way of packing fits {', '.join(wanted)}"
    rooms = [
        f"{machine.name} has {_amounts(room, kinds)}" for machine, room in zip(problem.machines, free, strict=True)
    ]
    listed = first_few(rooms, _MOST_HOSTS_LISTED, "; ", rest="; and there are {} more")
    return (
        f"Not enough {' and '.join(_NOUNS[kind] for kind in kinds)} in one place: {reason}. Beside the stores, "
        f"{listed}. Raise a host's {' or '.join(f'`{kind}`' for kind in kinds)}, or lower `needs`."
    )


def _needs_of(problem: Problem, kinds: Sequence[str]) -> dict[Role, Resources]:
    """As if tasks needed only these kinds of resource."""
    return {role: Resources(**{kind: getattr(problem.needs[role], kind) for kind in kinds}) for role in MOVABLE}


def _first_short(needed: Resources, free: Resources) -> str | None:
    return next((kind for kind, wanted, there in zip(_KINDS, needed, free, strict=True) if wanted > there), None)


def _by_role(roles: Iterable[Role]) -> str:
    return ", ".join(counted(count, role) for role, count in Counter(roles).items())


def _amounts(amounts: Resources, kinds: Iterable[str]) -> str:
    return " and ".join(_amount(amounts, kind) for kind in kinds)


def _amount(amounts: Resources, kind: str) -> str:
    if kind == "memory":
        return _size(amounts.memory)
    return counted(getattr(amounts, kind), _NOUNS[kind].removesuffix("s"))


def _size(size: int) -> str:
    return f"{size / 1e9:.6g}GB" if size >= 1e9 else f"{size / 1e6:.6g}MB"
