"""Seeded placement problems, and a checker and a brute force that share no code with the search."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from random import Random

from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.loads import Loads
from trainbed.schedulers.gnn.problem import Machine, Placement, Problem, Resources, Way
from trainbed.schedulers.gnn.scoring import score
from trainbed.workloads.gnn.tasks import Batch, GnnTraffic, Role, Tasks

GB = 10**9
SMALL_SHAPES = (
    (3, Tasks(stores=3, workers=2, samplers_a_worker=1, servers=1)),
    (3, Tasks(stores=2, workers=2, samplers_a_worker=2, servers=1)),
    (4, Tasks(stores=4, workers=2, samplers_a_worker=1, servers=1)),
    (3, Tasks(stores=3, workers=3, samplers_a_worker=1, servers=2)),
)
NEEDS = {
    Role.STORE: Resources(1, 0, GB),
    Role.SAMPLER: Resources(2, 0, GB),
    Role.WORKER: Resources(1, 1, 2 * GB),
    Role.SERVER: Resources(1, 0, GB),
}


def random_problem(seed: int, machines: int, tasks: Tasks) -> Problem:
    """Unequal machines, some of them nearly full, on a star or a dumbbell. Any of the stages may be the slowest."""
    random = Random(seed)
    homes = tuple(worker % tasks.stores for worker in range(tasks.workers))
    size, local = 10 ** random.uniform(6, 7.7), random.uniform(0.3, 0.8)
    batches = []
    for sampler in range(tasks.samplers):
        home = homes[sampler // tasks.samplers_a_worker]
        shares = [(1 - local) / tasks.stores + local * (store == home) for store in range(tasks.stores)]
        parts = tuple(round(size * share * random.uniform(0.8, 1.2)) for share in shares)
        batches.append((Batch(parts, round(1.05 * sum(parts)), (), ()),))
    parameters = round(size * 10 ** random.uniform(-2, 0) / 4)
    traffic = GnnTraffic(tasks, tuple(batches), 100, 10, parameters, homes, (GB,) * tasks.stores)

    cpus = sum(NEEDS[role].cpus for role in tasks.roles) / machines
    hosts = tuple(
        Machine(
            f"h{index}",
            random.choice((2.5e9, 10e9, 10e9, 25e9)),
            Resources(
                round(cpus * random.uniform(1.1, 2.2)),
                -(-tasks.workers // machines) + random.randint(0, 1),
                round(cpus * 4) * GB,
            ),
        )
        for index in range(machines)
    )
    sending = size * 8 / 10e9
    usual = {role: sending * random.uniform(0.02, 1.0 if role in (Role.SAMPLER, Role.WORKER) else 0.2) for role in Role}
    speeds = [{role: random.choice((0.5, 1, 1, 2)) for role in Role} for _ in hosts]
    durations = tuple(tuple(usual[role] / speed[role] for speed in speeds) for role in tasks.roles)
    if random.random() < 0.7:
        return Problem(traffic, hosts, NEEDS, durations)
    sides = [index < machines // 2 for index in range(machines)]
    across = {
        (a, b): Way(sending / 20, ((int(sides[a]), 1.0),))
        for a, b in product(range(machines), repeat=2)
        if sides[a] != sides[b]
    }
    return Problem(traffic, hosts, NEEDS, durations, (5e9, 5e9), across)


def respects_resources(problem: Problem, placement: Placement) -> bool:
    traffic = problem.traffic
    left = [list(machine.free) for machine in problem.machines]
    for rank, (role, machine) in enumerate(zip(traffic.tasks.roles, placement, strict=True)):
        for kind, amount in enumerate(problem.needs[role]):
            left[machine][kind] -= amount
        if role is Role.STORE:
            if machine != rank:
                return False
            left[machine][2] -= traffic.stored[rank]
    return min(map(min, left)) >= 0


def every_placement(problem: Problem) -> Iterator[Placement]:
    tasks = problem.traffic.tasks
    for others in product(range(len(problem.machines)), repeat=len(tasks.roles) - tasks.stores):
        placement = (*range(tasks.stores), *others)
        if respects_resources(problem, placement):
            yield placement


def small_problem(seed: int) -> Problem:
    """Small enough to try every placement. With an odd seed compute is five times faster, so the network decides."""
    machines, tasks = SMALL_SHAPES[seed // 2 % len(SMALL_SHAPES)]
    problem = random_problem(seed, machines, tasks)
    faster = tuple(tuple(seconds / 5 for seconds in times) for times in problem.durations)
    return replace(problem, durations=faster) if seed % 2 else problem


def iteration_time(problem: Problem, placement: Placement) -> float:
    """In seconds, under DGTP's rates."""
    layout = Layout(problem)
    seconds, _ = score(layout, placement, Loads.of(layout, placement).bound())
    return seconds
