"""Where the tasks of a GNN job go."""

from random import Random

from trainbed.core.progress import Progress, no_progress
from trainbed.schedulers.gnn.packing import distdgl_placement, random_placement
from trainbed.schedulers.gnn.problem import Placement, Problem, used
from trainbed.schedulers.gnn.refusals import check_placeable, check_placement

__all__ = ["METHODS", "check_placement", "place", "used"]

METHODS = ("dgtp", "distdgl", "random")


def place(problem: Problem, method: str, seed: int, progress: Progress = no_progress) -> Placement:
    """Every method finds a placement if there is one. If not, the InputError names the resource that is short."""
    check_placeable(problem)
    if method == "random":
        return random_placement(problem, Random(seed))
    if method == "distdgl":
        return distdgl_placement(problem)

    from trainbed.schedulers.gnn.search import searched_placement

    return searched_placement(problem, seed, progress)
