"""A job between its arrival and its end."""

from dataclasses import dataclass, field

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.schedule import Segment, Transfer


@dataclass(eq=False, slots=True)
class ActiveJob:
    """The simulator's own record. Its figures hold at `since_s`, when the open segment began."""

    job: Job
    order: int  # of arrival
    left: float  # iterations
    pool: Pool | None = None
    gpus: tuple[int, ...] = ()
    steps: int = 1
    rate_alone: float = 0.0
    slowdown: float = 1.0
    slowdown_measured: bool = False
    partners: tuple["ActiveJob", ...] = ()
    since_s: float = 0.0
    trains_from_s: float = 0.0
    ends_s: float | None = None  # if nothing changes
    gpu_seconds: float = 0.0
    starts: int = 0
    started_s: float = 0.0
    data_cluster: str | None = None
    data_ready_s: float = 0.0
    segments: list[Segment] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    refusal: str | None = None

    def left_at(self, now: float) -> float:
        if self.pool is None or now <= self.trains_from_s:
            return self.left
        return max(0.0, self.left - (now - self.trains_from_s) * self.rate_alone / self.slowdown)
