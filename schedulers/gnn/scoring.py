"""A placement's score: the simulated time of an iteration, once the pipeline has filled."""

from math import inf

from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.problem import Placement
from trainbed.schedulers.gnn.simulator import Simulation

_WARM_UP, _TIMED = 4, 6  # iterations
# The simulator's grain, as a share of the bound. A large job has so many events that it needs a coarser one.
_FINE_GRAIN, _COARSE_GRAIN, _MANY_TRANSFERS = 0.001, 0.005, 300


def score(layout: Layout, placement: Placement, bound: float, most_work: float = inf) -> tuple[float, int]:
    """With the work that it took. The score is infinite if that was too much."""
    grain = _COARSE_GRAIN if len(layout.transfers) > _MANY_TRANSFERS else _FINE_GRAIN
    simulation = Simulation(layout, placement, grain * bound)
    if not simulation.run(_WARM_UP + _TIMED, most_work):
        return inf, simulation.work
    ends = simulation.iteration_ends
    # A few iterations can beat the bound, by living on batches that were sent ahead.
    return max((ends[_WARM_UP + _TIMED - 1] - ends[_WARM_UP - 1]) / _TIMED, bound), simulation.work
