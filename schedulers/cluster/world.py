"""What the simulator asks about speeds, sharing, delays and prices. Policies get the same answers."""

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job, measured_slowdowns, measured_together
from trainbed.schedulers.cluster.speeds import gpu_memory

USUAL_SLOWDOWN = 1.5
USUAL_RESTART_S = 30.0


class World:
    """Here GPUs cost nothing and data is everywhere. A subclass adds prices and transfers."""

    def __init__(
        self, restart_s: float = USUAL_RESTART_S, assumed_slowdown: float = USUAL_SLOWDOWN, use_measured: bool = True
    ) -> None:
        self.restart_s = restart_s  # for a checkpoint and restart, paid at every start of a job but its first
        self.assumed_slowdown = assumed_slowdown
        self.use_measured = use_measured

    def rate(self, job: Job, pool: Pool, gpus: int, steps: int | None = None) -> float:
        """Iterations a second alone; 0 where the job cannot run so."""
        return job.rate(pool.gpu_type, gpus, steps)

    def measured(self, job: Job, steps: int, partner: Job, partner_steps: int, pool: Pool) -> float | None:
        both = measured_slowdowns(pool.gpu_type, job, steps, partner, partner_steps) if self.use_measured else None
        return both[0] if both else None

    def slowdown(self, job: Job, steps: int, partner: Job, partner_steps: int, pool: Pool) -> float:
        """How many times as long `job` takes while it shares a GPU with `partner`."""
        return self.measured(job, steps, partner, partner_steps, pool) or self.assumed_slowdown

    def fit(
        self, job: Job, steps: int, partner: Job, partner_steps: int, pool: Pool, gpus: tuple[int, int] | None = None
    ) -> bool:
        """Whether both have room in a GPU's memory. `gpus` are their counts, if not those that they asked for."""
        asked = job.gpus, partner.gpus
        own, others = gpus or asked
        # A pair that somebody measured did fit, whatever our estimate of its memory says.
        if (own, others) == asked and measured_together(pool.gpu_type, job, steps, partner, partner_steps):
            return True
        return job.memory(own, steps) + partner.memory(others, partner_steps) <= gpu_memory(pool.gpu_type)

    def price(self, pool: Pool, start_s: float, end_s: float) -> float:
        """Dollars for holding one GPU."""
        return 0.0

    def transfer(self, job: Job, last_cluster: str | None, cluster: str, now: float) -> tuple[float, float]:
        """The seconds and dollars to bring a job to a cluster. `last_cluster` is None the first time."""
        return 0.0, 0.0
