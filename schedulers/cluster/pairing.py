"""The sub-batches at which two jobs fit on one GPU, and how much each is then slowed."""

from typing import NamedTuple

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.world import World


class Pairing(NamedTuple):
    """The slowdowns are by sharing and by accumulation together."""

    steps: int
    host_steps: int
    slowdown: float
    host_slowdown: float


class Pairings(NamedTuple):
    by_steps: dict[int, Pairing]
    unbeaten: tuple[Pairing, ...]  # no other is as good for both jobs


def find_pairings(world: World, pool: Pool, job: Job, host: Job, host_choices: tuple[int, ...]) -> Pairings:
    """For each sub-batch of the waiting job, the first of the host's choices of steps that leaves it room."""

    def slowdown(own: Job, steps: int, other: Job, its_steps: int) -> float:
        accumulation = world.rate(own, pool, own.gpus) / world.rate(own, pool, own.gpus, steps)
        return world.slowdown(own, steps, other, its_steps, pool) * accumulation

    by_steps: dict[int, Pairing] = {}
    unbeaten: list[Pairing] = []
    for steps in job.step_choices(pool.gpu_type, job.gpus):
        if its := next((its for its in host_choices if world.fit(job, steps, host, its, pool)), None):
            new = by_steps[steps] = Pairing(
                steps, its, slowdown(job, steps, host, its), slowdown(host, its, job, steps)
            )
            if not any(old.slowdown <= new.slowdown and old.host_slowdown <= new.host_slowdown for old in unbeaten):
                unbeaten.append(new)
    return Pairings(by_steps, tuple(unbeaten))
