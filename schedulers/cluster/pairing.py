"""The sub-batches at which two jobs fit on one GPU, and how much each is then slowed."""

from collections.abc import Sequence
from typing import NamedTuple

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.world import World


class Pairing(NamedTuple):
    """The slowdowns are by sharing and by accumulation together."""

    steps: int  # of the waiting job
    partner_steps: int  # of the running one
    slowdown: float
    partner_slowdown: float

    def is_as_good_as(self, other: "Pairing") -> bool:
        return self.slowdown <= other.slowdown and self.partner_slowdown <= other.partner_slowdown


class Pairings:
    """Those of one waiting and one running job, from the largest sub-batch down."""

    def __init__(self, pairings: Sequence[Pairing]) -> None:
        self.by_steps = {pairing.steps: pairing for pairing in pairings}
        self.unbeaten: list[Pairing] = []  # no larger sub-batch is as good for both jobs
        for pairing in pairings:
            if not any(larger.is_as_good_as(pairing) for larger in self.unbeaten):
                self.unbeaten.append(pairing)


def find_pairings(world: World, pool: Pool, job: Job, partner: Job, partner_choices: Sequence[int]) -> Pairings:
    """For each sub-batch of the waiting job, the first of the partner's choices of steps that leaves it room."""
    pairings = []
    for steps in job.step_choices(pool.gpu_type, job.gpus):
        fitting = (choice for choice in partner_choices if world.fit(job, steps, partner, choice, pool))
        if partner_steps := next(fitting, None):
            slowdown = world.slowdown(job, steps, partner, partner_steps, pool)
            partner_slowdown = world.slowdown(partner, partner_steps, job, steps, pool)
            slowdown *= accumulation_slowdown(world, pool, job, steps)
            partner_slowdown *= accumulation_slowdown(world, pool, partner, partner_steps)
            pairings.append(Pairing(steps, partner_steps, slowdown, partner_slowdown))
    return Pairings(pairings)


def accumulation_slowdown(world: World, pool: Pool, job: Job, steps: int) -> float:
    return world.rate(job, pool, job.gpus) / world.rate(job, pool, job.gpus, steps)
