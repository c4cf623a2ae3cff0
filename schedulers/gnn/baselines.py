"""Placements that know nothing of NIC rates or speeds."""

from random import Random

from trainbed.schedulers.gnn.packing import Packing
from trainbed.schedulers.gnn.problem import Placement, Problem
from trainbed.schedulers.gnn.resources import holds, plus
from trainbed.workloads.gnn.tasks import Role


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
