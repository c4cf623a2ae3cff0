"""Whether tasks fit on machines, answered exactly, and the baselines, which pack them blind to rates and speeds."""

from collections.abc import Iterable, Mapping, Sequence
from random import Random

from trainbed.schedulers.gnn.problem import Placement, Problem, Resources, holds, how_many_fit, left_free, plus
from trainbed.workloads.gnn.tasks import Role

MOVABLE = (Role.WORKER, Role.SERVER, Role.SAMPLER)


def all_fit(counts: Mapping[Role, int], needs: Mapping[Role, Resources], free: Sequence[Resources]) -> bool:
    return _fit_greedily(counts, needs, free) or _most_samplers(counts, needs, free) >= counts[Role.SAMPLER]


def _fit_greedily(counts: Mapping[Role, int], needs: Mapping[Role, Resources], free: Sequence[Resources]) -> bool:
    """A quick yes for most cases. Its no proves nothing."""
    waiting = dict(counts)
    for room in free:
        for role in MOVABLE:
            count = how_many_fit(needs[role], room, waiting[role])
            waiting[role] -= count
            room = plus(room, needs[role], -count)
    return not any(waiting.values())


def _most_samplers(counts: Mapping[Role, int], needs: Mapping[Role, Resources], free: Sequence[Resources]) -> float:
    """How many fit beside all the workers and servers; minus infinity if those do not fit themselves.

    Tasks of a role need the same, so only their numbers matter. Machine by machine, `most[w, s]` is the most samplers
    that the machines so far can hold beside w workers and s servers.
    """
    import numpy as np

    workers, servers, samplers = (counts[role] for role in MOVABLE)
    most = np.full((workers + 1, servers + 1), -np.inf)
    most[0, 0] = 0
    for room in free:
        before, most = most, np.full_like(most, -np.inf)
        for w in range(how_many_fit(needs[Role.WORKER], room, workers) + 1):
            beside_workers = plus(room, needs[Role.WORKER], -w)
            for s in range(how_many_fit(needs[Role.SERVER], beside_workers, servers) + 1):
                here = how_many_fit(needs[Role.SAMPLER], plus(beside_workers, needs[Role.SERVER], -s), samplers)
                np.maximum(most[w:, s:], before[: workers + 1 - w, : servers + 1 - s] + here, out=most[w:, s:])
    return float(most[workers, servers])


class Packing:
    """A placement under way, of a problem that has one. A task only goes where all the rest can still be placed."""

    def __init__(self, problem: Problem) -> None:
        tasks = problem.traffic.tasks
        self._needs = problem.needs
        self._roles = tasks.roles
        self._dead_ends: set[tuple[Role, int]] = set()  # placing more tasks never reopens one
        self.waiting: dict[Role, int] = {role: self._roles.count(role) for role in MOVABLE}
        self.machine_of = {store: store for store in range(tasks.stores)}
        self.free = left_free(problem, tuple(range(tasks.stores)))

    def put(self, rank: int, choices: Iterable[int]) -> None:
        """On the first of these machines that will do. If there is none, the task stays unplaced."""
        role = self._roles[rank]
        waiting = self.waiting | {role: self.waiting[role] - 1}
        for machine in choices:
            if (role, machine) in self._dead_ends or not holds(self.free[machine], self._needs[role]):
                continue
            free = self.free.copy()
            free[machine] = plus(free[machine], self._needs[role], -1)
            if all_fit(waiting, self._needs, free):
                self.machine_of[rank], self.waiting, self.free = machine, waiting, free
                return
            self._dead_ends.add((role, machine))

    def unplaced(self, ranks: Iterable[int]) -> list[int]:
        return [rank for rank in ranks if rank not in self.machine_of]

    def count(self, role: Role, machine: int) -> int:
        return sum(there == machine and self._roles[rank] is role for rank, there in self.machine_of.items())

    def placement(self) -> Placement:
        return tuple(self.machine_of[rank] for rank in range(len(self._roles)))


def distdgl_placement(problem: Problem) -> Placement:
    """Workers spread evenly and near their seed nodes, samplers beside them, and servers spread too."""
    tasks = problem.traffic.tasks
    machines = range(len(problem.machines))
    packing = Packing(problem)
    _spread_workers(problem, packing)
    teams = [(worker, sampler) for worker in tasks.ranks(Role.WORKER) for sampler in tasks.samplers_of(worker)]
    for worker, sampler in teams:
        packing.put(sampler, [packing.machine_of[worker]])
    for worker, sampler in teams:
        if packing.unplaced([sampler]):
            home = problem.traffic.homes[tasks.number(worker)]
            packing.put(sampler, sorted(machines, key=lambda m: (m != home, packing.count(Role.SAMPLER, m))))
    for server in tasks.ranks(Role.SERVER):
        order = sorted(machines, key=lambda m: (packing.count(Role.SERVER, m), not packing.count(Role.WORKER, m)))
        packing.put(server, order)
    return packing.placement()


def _spread_workers(problem: Problem, packing: Packing) -> None:
    """In rounds that give each machine one more. A worker goes without room for its samplers only as a last resort."""
    tasks = problem.traffic.tasks
    machines = range(len(problem.machines))
    homes = dict(zip(tasks.ranks(Role.WORKER), problem.traffic.homes, strict=True))

    def is_open(machine: int, most: int, samplers_each: int) -> bool:
        workers = packing.count(Role.WORKER, machine) + 1
        need = plus(problem.needs[Role.WORKER], problem.needs[Role.SAMPLER], workers * samplers_each)
        return workers <= most and holds(packing.free[machine], need)

    for samplers_each in range(tasks.samplers_a_worker, -1, -1):
        for most in range(1, tasks.workers + 1):
            # Homes come first, so that no worker takes another's.
            for at_home in (True, False):
                for worker in packing.unplaced(homes):
                    choices = [homes[worker]] if at_home else machines
                    packing.put(worker, (machine for machine in choices if is_open(machine, most, samplers_each)))


def random_placement(problem: Problem, random: Random) -> Placement:
    """Tasks in random order, each on a random one of the machines that leave room for the rest."""
    packing = Packing(problem)
    ranks = packing.unplaced(range(len(problem.durations)))
    random.shuffle(ranks)
    for rank in ranks:
        packing.put(rank, random.sample(range(len(problem.machines)), len(problem.machines)))
    return packing.placement()
