"""Chooses hosts for a job: always among the least used, and then by a policy."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from trainbed.workloads.draws import uniform

Policy = Literal["packed", "spread", "random"]
Position = tuple[Hashable, ...]  # the groups that a host is in, outermost first: site, pod, edge switch
_Choice = tuple[tuple[int, ...], tuple[int, ...]]  # what some hosts cost, and their numbers


def place(policy: Policy, ranks: int, positions: Mapping[str, Position], use: Counter[str], key: object) -> list[str]:
    """Hosts in rank order. `use` counts the ranks that each has already, and `key` decides a random choice."""
    hosts, where = list(positions), list(positions.values())
    most_used = sorted(use[host] for host in hosts)[ranks - 1]
    certain = [number for number, host in enumerate(hosts) if use[host] < most_used]
    possible = [number for number, host in enumerate(hosts) if use[host] == most_used]
    wanted = ranks - len(certain)
    if policy == "random":
        drawn = sorted(possible, key=lambda number: uniform(key, "host", number))[:wanted]
        chosen = sorted(certain + drawn, key=lambda number: uniform(key, "rank", number))
    else:
        # From left to right, so that a ring or pipeline leaves each group once.
        chosen = sorted(certain + (_packed if policy == "packed" else _spread)(wanted, possible, certain, where))
    return [hosts[number] for number in chosen]


def _groups(position: Position) -> list[Position]:
    return [position[: depth + 1] for depth in range(len(position))]


def _spread(wanted: int, possible: Sequence[int], certain: Sequence[int], where: Sequence[Position]) -> list[int]:
    taken = Counter(group for number in certain for group in _groups(where[number]))

    def crowding(number: int) -> tuple[int, ...]:
        """Groups that the job has yet to enter come first; after that, the emptiest switch."""
        counts = [taken[group] for group in _groups(where[number])]
        return *(count > 0 for count in counts), *reversed(counts)

    chosen, left = [], list(possible)
    for _ in range(wanted):
        best = min(left, key=crowding)
        chosen.append(best)
        left.remove(best)
        taken.update(_groups(where[best]))
    return chosen


def _packed(wanted: int, possible: Sequence[int], certain: Sequence[int], where: Sequence[Position]) -> list[int]:
    """The fewest sites, then pods, then switches; of equals, the tightest fit, which keeps room for later jobs.

    A knapsack over the tree of groups, since filling the emptiest pod first can take more switches than need be.
    """
    levels = len(where[0])
    entered = {group for number in certain for group in _groups(where[number])}
    nothing: _Choice = (0,) * 2 * levels, ()

    def cheapest(members: Sequence[int], depth: int) -> list[_Choice]:
        """For each number of hosts that could be taken from one group."""
        if depth == levels:
            return [(nothing[0], tuple(members[:count])) for count in range(min(len(members), wanted) + 1)]
        parts: dict[Position, list[int]] = {}
        for number in members:
            parts.setdefault(where[number][: depth + 1], []).append(number)
        best = [nothing]
        for group, inside in parts.items():
            entry = list(nothing[0])
            if group not in entered:
                entry[depth], entry[-1 - depth] = 1, len(inside)
            options = [_both(choice, (tuple(entry), ())) for choice in cheapest(inside, depth + 1)[1:]]
            best = _combine(best, [nothing, *options], wanted)
        return best

    return list(cheapest(possible, 0)[wanted][1])


def _both(first: _Choice, second: _Choice) -> _Choice:
    return tuple(a + b for a, b in zip(first[0], second[0], strict=True)), first[1] + second[1]


def _combine(left: Sequence[_Choice], right: Sequence[_Choice], most: int) -> list[_Choice]:
    return [
        min(_both(left[count - n], right[n]) for n in range(max(0, count - len(left) + 1), min(count + 1, len(right))))
        for count in range(min(len(left) + len(right) - 2, most) + 1)
    ]
