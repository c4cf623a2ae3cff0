"""The steps that the search may take from a placement. Each keeps within every machine's resources."""

from random import Random

from trainbed.schedulers.gnn.problem import Placement, Problem, left_free, needs_by_rank, plus
from trainbed.workloads.gnn.tasks import Role

Move = dict[int, int]  # from rank to its new machine

_TEAM_CHANCE = 0.6  # that a worker takes its samplers along
_SWAP_CHANCE = 0.25  # that a task swaps although there is room for it
_EXCHANGE_CHANCE = 0.04  # that two machines exchange all their tasks


class Mover:
    """DGTP moves one task. The rest is our addition: on full machines no single task can move."""

    def __init__(self, problem: Problem, placement: Placement, random: Random) -> None:
        tasks = problem.traffic.tasks
        self._random = random
        self._needs = needs_by_rank(problem)
        self._movable = range(tasks.stores, len(placement))
        self._teams = {worker: [worker, *tasks.samplers_of(worker)] for worker in tasks.ranks(Role.WORKER)}
        self._at = list(placement)
        self._free = left_free(problem, placement)

    def propose(self) -> Move:
        """It is empty if the draw came to nothing."""
        random, at = self._random, self._at
        rank = random.choice(self._movable)
        here = at[rank]
        there = (here + random.randrange(1, len(self._free))) % len(self._free)
        residents = [other for other in self._movable if at[other] == there]
        if random.random() < _EXCHANGE_CHANCE:
            move = {other: there for other in self._movable if at[other] == here} | dict.fromkeys(residents, here)
            return move if self._fits(move) else {}
        with_teams = rank in self._teams and random.random() < _TEAM_CHANCE
        move = self._send(rank, there, with_teams)
        must_swap = random.random() < _SWAP_CHANCE
        random.shuffle(residents)
        # A worker changes places with a worker first, as GPUs are what is usually short.
        residents.sort(key=lambda other: rank in self._teams and other in self._teams)
        while must_swap or not self._fits(move):
            if not residents:
                return {}
            move |= self._send(residents.pop(), here, with_teams)
            must_swap = False
            if not self._fits(move, here):
                return {}
        return move

    def make(self, move: Move) -> None:
        for rank, machine in move.items():
            self._free[self._at[rank]] = plus(self._free[self._at[rank]], self._needs[rank])
            self._free[machine] = plus(self._free[machine], self._needs[rank], -1)
            self._at[rank] = machine

    def _send(self, rank: int, machine: int, with_team: bool) -> Move:
        team = self._teams.get(rank, [rank]) if with_team else [rank]
        return {member: machine for member in team if self._at[member] == self._at[rank]}

    def _fits(self, move: Move, only: int | None = None) -> bool:
        for machine in set(move.values()) if only is None else (only,):
            cpus, gpus, memory = self._free[machine]
            for rank, target in move.items():
                sign = (self._at[rank] == machine) - (target == machine)
                need = self._needs[rank]
                cpus, gpus, memory = cpus + sign * need.cpus, gpus + sign * need.gpus, memory + sign * need.memory
            if min(cpus, gpus, memory) < 0:
                return False
        return True
