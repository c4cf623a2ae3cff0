"""Plays one iteration on an ideal timeline: given orders, or JEEVES's greedy rule, which makes its own.

A message holds its connection for its transfer time, in order, and arrives one latency later. Compute overlaps it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import product
from typing import NamedTuple

from trainbed.core.errors import TrainbedError
from trainbed.schedulers.pipeline.problem import Hop, Problem, Replica
from trainbed.workloads.pipeline import Order, Pass, Schedule, Turn, Work

_DIRECTIONS = {Work.FORWARD: 1, Work.BACKWARD: -1, Work.WEIGHTS: 0}  # from a part to the one that gets its output


class ScheduleError(TrainbedError):
    """A schedule cannot run."""


@dataclass(frozen=True)
class Timeline:
    time: int
    schedule: Schedule


def play(problem: Problem, orders: Sequence[Sequence[Order]] | None, split: bool, take_turns: bool) -> Timeline:
    """Without `orders`, a free stage starts a backward pass if it can, or else a forward one that it has room for."""
    if take_turns and is_contended(problem):
        return _Player(problem, orders, split).play()
    if not _replicas_keep_step(problem):
        together = _Player(problem, orders, split).play()
        return replace(together, schedule=replace(together.schedule, turns={}))
    # Replicas that share a link keep in step, so each has its part of it, and equal ones need playing only once.
    played: list[tuple[Replica, Sequence[Order] | None, Timeline]] = []
    for index, replica in enumerate(map(_with_share_of_links, problem.replicas)):
        own = orders[index] if orders else None
        found = next((timeline for other, theirs, timeline in played if (other, theirs) == (replica, own)), None)
        alone = Problem([replica], problem.microbatches)
        played.append((replica, own, found or _Player(alone, [own] if own else None, split).play()))
    timelines = [timeline for *_, timeline in played]
    return Timeline(max(t.time for t in timelines), Schedule([t.schedule.orders[0] for t in timelines], split))


def is_contended(problem: Problem) -> bool:
    return any(_is_worth_turns(hop) for replica in problem.replicas for hop in (*replica.down, *replica.up))


def _with_share_of_links(replica: Replica) -> Replica:
    """Links are renumbered, so that replicas compare equal when only the names of their links differ."""
    numbers: dict[Hashable, int] = {}

    def share(hop: Hop) -> Hop:
        link = None if hop.link is None else numbers.setdefault(hop.link, len(numbers))
        occupancy = hop.occupancy * hop.sharers
        return Hop(max(hop.transfer, occupancy), hop.latency, link, occupancy)

    return replace(replica, down=[*map(share, replica.down)], up=[*map(share, replica.up)])


def _is_worth_turns(hop: Hop) -> bool:
    return hop.can_hand_over and hop.occupancy * hop.sharers > hop.transfer


def _replicas_keep_step(problem: Problem) -> bool:
    """Whether all that share a link use it for the same hops."""
    own = [[hop for hop in (*replica.down, *replica.up) if hop.link is not None] for replica in problem.replicas]
    users = Counter(link for hops in own for link in {hop.link for hop in hops})
    return all(hop.sharers == users[hop.link] for hops in own for hop in hops)


class _Output(NamedTuple):
    slot: int  # that waits for it
    worker: int
    connection: int
    link: int
    transfer: int
    occupancy: int
    travel: int
    turns: list[Turn] | None


class _Player:
    """Flat lists and whole numbers, because the largest plans have half a million passes.

    A worker is one stage of one replica. A slot is one kind of work on one part of one replica.
    """

    def __init__(self, problem: Problem, orders: Sequence[Sequence[Order]] | None, split: bool) -> None:
        self._problem, self._split, self._greedy = problem, split, orders is None
        self._limits = [limit for replica in problem.replicas for limit in replica.limits]
        self._orders = [list(order) for own in orders for order in own] if orders else [[] for _ in self._limits]
        self._durations: list[int] = []
        self._arrived: list[int] = []
        self._workers: list[int] = []
        self._outputs: list[_Output | None] = []
        self._turns: dict[Hashable, list[Turn]] = defaultdict(list)
        self._numbers: dict[Hashable, int] = {}  # of connections and links
        for index, part, work in product(range(len(problem.replicas)), range(problem.parts), Work):
            self._add_slot(index, part, work)

    def _add_slot(self, index: int, part: int, work: Work) -> None:
        problem, replica = self._problem, self._problem.replicas[index]
        slot, worker = len(self._durations), index * problem.stages + part % problem.stages
        self._durations.append(replica.costs.busy(work, part, self._split))
        self._workers.append(worker)
        step = _DIRECTIONS[work]
        # The order sees to it that a pass follows those of its own part.
        is_fed = step and 0 <= part - step < problem.parts
        self._arrived.append(0 if is_fed else problem.microbatches)
        if not step or not 0 <= part + step < problem.parts:
            self._outputs.append(None)
            return
        hop = replica.down[part] if work is Work.FORWARD else replica.up[part - 1]
        receiver = index * problem.stages + (part + step) % problem.stages
        connection = self._numbers.setdefault((worker, receiver), len(self._numbers))
        link = connection if hop.link is None else self._numbers.setdefault((hop.link,), len(self._numbers))
        turns = self._turns[hop.link] if _is_worth_turns(hop) else None
        times = hop.transfer, hop.occupancy, hop.transfer + hop.latency
        self._outputs.append(_Output(slot + 3 * step, receiver, connection, link, *times, turns))

    def play(self) -> Timeline:
        problem, orders, limits, greedy = self._problem, self._orders, self._limits, self._greedy
        durations, arrived, workers, outputs = self._durations, self._arrived, self._workers, self._outputs
        stages, parts, slots = problem.stages, problem.parts, len(durations)
        free, stride = [0] * len(self._numbers), 2 * slots
        passes = [[Pass(work, number) for number in range(problem.microbatches)] for work in Work]
        first_slots = [3 * (worker // stages * parts + worker % stages) for worker in range(len(orders))]
        started, positions, ends, busy = [0] * slots, [0] * len(orders), [0] * len(orders), [False] * len(orders)
        # An event is one number: its time, whether it is an arrival or the end of a pass, and its slot.
        events: list[int] = []
        now, woken = 0, list(range(len(orders)))
        while True:
            for worker in woken:
                if busy[worker]:
                    continue
                slot = first_slots[worker]
                if greedy:
                    forwards, backwards = started[slot], started[slot + 1]
                    if backwards < forwards and backwards < arrived[slot + 1]:
                        orders[worker].append(passes[1][backwards])
                        slot += 1
                    elif forwards < arrived[slot] and forwards - backwards < limits[worker]:
                        orders[worker].append(passes[0][forwards])
                    else:
                        continue
                elif positions[worker] < len(orders[worker]):
                    work, microbatch, chunk = orders[worker][positions[worker]]
                    slot += 3 * chunk * stages + work
                    if arrived[slot] <= microbatch:
                        continue
                else:
                    continue
                started[slot] += 1
                positions[worker] += 1
                busy[worker] = True
                ends[worker] = end = now + durations[slot]
                heappush(events, stride * end + slot)
            if not events:
                return self._finish(positions, ends)
            now = events[0] // stride
            woken, base = [], stride * now
            while events and (slot := events[0] - base) < stride:
                heappop(events)
                if slot >= slots:
                    arrived[slot - slots] += 1
                    woken.append(workers[slot - slots])
                    continue
                worker = workers[slot]
                busy[worker] = False
                woken.append(worker)
                if output := outputs[slot]:
                    target, receiver, connection, link, transfer, occupancy, travel, turns = output
                    start = max(now, free[connection], free[link])
                    free[link], free[connection] = start + occupancy, start + transfer
                    if turns is not None:
                        turns.append(Turn(*divmod(worker, stages), orders[worker][positions[worker] - 1], occupancy))
                    if busy[receiver] and start + travel <= ends[receiver]:
                        arrived[target] += 1  # it will be there when the receiver next looks
                    else:
                        heappush(events, stride * (start + travel) + slots + target)

    def _finish(self, positions: list[int], ends: list[int]) -> Timeline:
        stages, orders = self._problem.stages, self._orders
        at_ends = enumerate(zip(orders, positions, strict=True))
        stuck = [(worker, order[position]) for worker, (order, position) in at_ends if position < len(order)]
        if stuck:
            waits = ", ".join(f"stage {worker % stages} at {item.label}" for worker, item in stuck[:stages])
            raise ScheduleError(f"its stages wait for each other for ever: {waits}.")
        tails = [tail for replica in self._problem.replicas for tail in replica.tails]
        by_replica = [orders[first : first + stages] for first in range(0, len(orders), stages)]
        time = max(end + tail for end, tail in zip(ends, tails, strict=True))
        return Timeline(time, Schedule(by_replica, self._split, dict(self._turns)))
