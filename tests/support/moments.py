"""Small schedules whose every decision a test has made itself."""

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.simulator import simulate
from trainbed.schedulers.cluster.state import packed
from trainbed.schedulers.cluster.world import World


class AsTold(Policy):
    """Starts each job as it arrives: on the GPUs listed under its name, or where the placer says."""

    def __init__(self, gpus, steps):
        self.gpus, self.steps = gpus, steps

    def schedule(self, state):
        for job in state.waiting:
            state.start(job, self.gpus.get(job.name), steps=self.steps.get(job.name))


def as_told(jobs, gpus, *, nodes, per_node=2, steps=None, slowdown=1.5, placer=lambda pool: packed):
    pool = Pool("cluster", "V100", nodes * per_node, per_node)
    return simulate(jobs, [pool], World(assumed_slowdown=slowdown), AsTold(gpus, steps or {}), placer=placer(pool))
