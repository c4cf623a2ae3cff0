"""DGTP's search against brute force on small seeded cases, and the CPU time and memory that it takes on large ones."""

import argparse
import resource
import time
from math import inf
from statistics import mean

from gnn_planning_cases import every_placement, iteration_time, random_problem, respects_resources, small_problem
from markdown_table import print_table

from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.loads import Loads
from trainbed.schedulers.gnn.placing import METHODS, place
from trainbed.schedulers.gnn.problem import Problem
from trainbed.workloads.gnn.tasks import Tasks

SIZES = (
    (4, Tasks(stores=4, workers=2, samplers_a_worker=2, servers=1)),
    (4, Tasks(stores=4, workers=6, samplers_a_worker=2, servers=3)),
    (16, Tasks(stores=16, workers=24, samplers_a_worker=2, servers=12)),
)


def least_time(problem: Problem) -> float:
    """Of every feasible placement. A score is never below its bound, so most need no simulation."""
    layout, least = Layout(problem), inf
    for bound, placement in sorted((Loads.of(layout, p).bound(), p) for p in every_placement(problem)):
        if bound < least:
            least = min(least, iteration_time(problem, placement))
    return least


def gaps(cases: int) -> None:
    found: dict[str, list[float]] = {method: [] for method in METHODS}
    for seed in range(cases):
        problem = small_problem(seed)
        best = least_time(problem)
        for method, shares in found.items():
            shares.append(iteration_time(problem, place(problem, method, seed=1)) / best - 1)
    print_table(
        ("Placement", "Mean gap", "Worst gap", "Within 3 %"),
        (
            (method, f"{100 * mean(s):.2f} %", f"{100 * max(s):.2f} %", f"{sum(gap <= 0.03 for gap in s)} of {cases}")
            for method, s in found.items()
        ),
    )


def speed() -> None:
    rows = []
    for machines, tasks in SIZES:
        # The first seed that gives a star, and the first that gives a dumbbell.
        problems = [random_problem(seed, machines, tasks) for seed in range(20)]
        for network in "star", "dumbbell":
            problem = next(p for p in problems if bool(p.inner_links) == (network == "dumbbell"))
            began = time.process_time()
            placement = place(problem, "dgtp", seed=1)
            seconds = time.process_time() - began
            assert respects_resources(problem, placement)
            ratio = iteration_time(problem, placement) / iteration_time(problem, place(problem, "distdgl", seed=1))
            rows.append((machines, len(tasks.roles), network, f"{seconds:.1f} s", f"{ratio:.2f}"))
    print_table(("Machines", "Tasks", "Network", "CPU", "Simulated time, of `distdgl`'s placement"), rows)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("gaps", "speed"))
    parser.add_argument("--cases", type=int, default=40)
    arguments = parser.parse_args()
    if arguments.part == "gaps":
        gaps(arguments.cases)
    else:
        speed()


if __name__ == "__main__":
    main()
