"""DGTP's placement: a Markov chain over feasible placements, scored by simulating the online schedule.

Effort is counted in units of work and never in time, so a seed always gives the same placement.
"""

from math import inf
from random import Random
from typing import NamedTuple

from trainbed.core.progress import Progress
from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.loads import Loads, Weighting
from trainbed.schedulers.gnn.moves import Move, Mover
from trainbed.schedulers.gnn.packing import distdgl_placement, random_placement
from trainbed.schedulers.gnn.problem import Placement, Problem
from trainbed.schedulers.gnn.scoring import score

_WORK_A_CHOICE, _LEAST_WORK, _MOST_WORK = 8_000, 550_000, 13_000_000  # a choice is a task and a machine
_USUAL = Weighting(8, 1)
_WEIGHTINGS = _USUAL, Weighting(4, 2), Weighting(16, 1.5), Weighting(8, 4), Weighting(4, 1), Weighting(8, 2)
_ANNEALING = 0.4  # of the work
_HOT, _COLD = 0.08, 0.002  # temperatures: the mean share by which a step may be worse
_CHAIN_TEMPERATURE = 0.015
_MOST_DRAWS = 200  # for one step of the chain
_PATIENCE = 150  # steps in a row that find nothing new to simulate
_TIE_BREAK = 0.005  # of the estimate is added to a score: among equals, the one with more slack wins


def searched_placement(problem: Problem, seed: int, progress: Progress) -> Placement:
    if len(problem.machines) == 1:
        return distdgl_placement(problem)
    return _Search(problem, seed, progress).run()


class _Proposal(NamedTuple):
    estimate: float
    loads: Loads  # after the move
    move: Move


class _Search:
    def __init__(self, problem: Problem, seed: int, progress: Progress) -> None:
        self._problem, self._progress = problem, progress
        self._layout = Layout(problem)
        self._random = Random(seed)
        choices = len(problem.durations) * len(problem.machines)
        self._budget = min(max(_WORK_A_CHOICE * choices, _LEAST_WORK), _MOST_WORK)
        self._work_a_draw = 10 + len(problem.durations) // 4
        self._work = self._last_simulation = 0
        self._percent = -1
        self._scores: dict[Placement, float] = {}

    def run(self) -> Placement:
        usual = distdgl_placement(self._problem)
        starts = [usual, *(random_placement(self._problem, self._random) for _ in _WEIGHTINGS[1:])]
        annealed = [self._anneal(start, weighting) for start, weighting in zip(starts, _WEIGHTINGS, strict=True)]
        annealed.sort(key=lambda loads: loads.estimate(_USUAL))
        for loads in (annealed[0], Loads.of(self._layout, usual), *annealed[1:]):
            self._score(loads, min(self._scores.values(), default=inf))
        if self._scores:
            self._walk(Loads.of(self._layout, self._best()))
        self._progress("Placing tasks", 1.0)
        # A job of many hundred tasks can be too large for even one simulation.
        return self._best() if self._scores else annealed[0].placement

    def _best(self) -> Placement:
        return min(self._scores, key=self._scores.__getitem__)

    def _anneal(self, start: Placement, weighting: Weighting) -> Loads:
        """Anneal on the estimate alone, which is hundreds of times cheaper, to give the chain a good start."""
        began, allowance = self._work, self._budget * _ANNEALING / len(_WEIGHTINGS)
        mover = Mover(self._problem, start, self._random)
        best = loads = Loads.of(self._layout, start)
        least = estimate = loads.estimate(weighting)
        # One move changes less of a larger job.
        scale = min(1.0, 4 / len(self._problem.machines))
        while self._work - began < allowance:
            done = (self._work - began) / allowance
            if drawn := self._draw(mover, loads, weighting):
                temperature = scale * _HOT * (_COLD / _HOT) ** done
                if drawn.estimate <= self._tolerated(estimate, temperature):
                    estimate, loads, move = drawn
                    mover.make(move)
                    if estimate < least:
                        least, best = estimate, loads
        return Loads.of(self._layout, best.placement)

    def _walk(self, loads: Loads) -> None:
        """Metropolis steps. The dearer a simulation is, the more draws the estimate picks a step from."""
        mover = Mover(self._problem, loads.placement, self._random)
        present, idle = self._scores[loads.placement], 0
        while self._work + self._last_simulation < self._budget and idle < _PATIENCE:
            known = len(self._scores)
            most = min(1 + self._last_simulation // (10 * self._work_a_draw), _MOST_DRAWS)
            draws = [self._draw(mover, loads, _USUAL) for _ in range(self._random.randint(1, most))]
            if any(draws):
                _, proposed, move = min(filter(None, draws), key=lambda drawn: drawn.estimate)
                limit = self._tolerated(present, _CHAIN_TEMPERATURE)
                scored = self._score(proposed, limit)
                if scored <= limit:
                    present, loads = scored, proposed
                    mover.make(move)
            idle = idle + 1 if len(self._scores) == known else 0

    def _draw(self, mover: Mover, loads: Loads, weighting: Weighting) -> _Proposal | None:
        move = mover.propose()
        if not move:
            self._spend(self._work_a_draw)
            return None
        layout = self._layout
        self._spend(2 * self._work_a_draw + sum(len(layout.incoming[r]) + len(layout.outgoing[r]) for r in move))
        moved = loads.after(move)
        return _Proposal(moved.estimate(weighting), moved, move)

    def _tolerated(self, present: float, temperature: float) -> float:
        """Metropolis's rule with its chance drawn first, so that a bound can turn a step down."""
        return present * (1 + temperature * self._random.expovariate(1))

    def _score(self, loads: Loads, limit: float) -> float:
        """Infinite if it cannot be within the limit, or if the work ran out."""
        if loads.placement not in self._scores:
            self._spend(len(self._layout.transfers))
            bound, tie_break = loads.bound(), _TIE_BREAK * loads.estimate(_USUAL)
            if bound + tie_break > limit:
                return inf
            seconds, self._last_simulation = score(self._layout, loads.placement, bound, self._budget - self._work)
            self._spend(self._last_simulation)
            if seconds == inf:
                return inf
            self._scores[loads.placement] = seconds + tie_break
        return self._scores[loads.placement]

    def _spend(self, work: int) -> None:
        self._work += work
        percent = min(100 * self._work // self._budget, 99)
        if percent != self._percent:
            self._percent = percent
            self._progress("Placing tasks", percent / 100)
