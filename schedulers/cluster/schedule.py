"""What a simulation gives: where and how fast each job ran, or why it did not."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch in which nothing about a job changes. A partner that comes or goes begins a new one."""

    start_s: float
    end_s: float
    cluster: str
    gpu_type: str
    gpus: tuple[int, ...]
    sub_batch: int  # samples of one pass on each GPU
    steps: int  # of gradient accumulation: passes an iteration
    iterations_per_s: float  # as assumed, with accumulation and sharing
    overhead_s: float  # at its start the job holds the GPUs without training: a restart, or waiting for its data
    cost: float  # dollars, for the GPUs
    partners: tuple[str, ...] = ()  # the jobs that share any of its GPUs
    slowdown: float = 1.0  # by them
    slowdown_measured: bool = False  # at these sub-batches or the nearest; otherwise it is assumed

    @property
    def iterations(self) -> float:
        return (self.end_s - self.start_s - self.overhead_s) * self.iterations_per_s


@dataclass(frozen=True, slots=True)
class Transfer:
    """A job's data on its way to a cluster."""

    start_s: float
    end_s: float
    cluster: str
    cost: float


@dataclass(frozen=True, slots=True)
class Outcome:
    job: Job
    segments: tuple[Segment, ...]
    transfers: tuple[Transfer, ...]
    restarts: int
    refusal: str | None  # a job that is given up after it began keeps its segments

    @property
    def start_s(self) -> float | None:
        return self.segments[0].start_s if self.segments else None

    @property
    def end_s(self) -> float | None:
        return None if self.refusal else self.segments[-1].end_s

    @property
    def jct_s(self) -> float | None:
        """From its arrival to its end."""
        return None if self.end_s is None else self.end_s - self.job.arrival

    @property
    def waited_s(self) -> float | None:
        """The time without GPUs, preemptions included."""
        return None if self.jct_s is None else max(0.0, self.jct_s - sum(s.end_s - s.start_s for s in self.segments))

    @property
    def cost(self) -> float:
        return sum(segment.cost for segment in self.segments) + sum(transfer.cost for transfer in self.transfers)


@dataclass(frozen=True)
class Schedule:
    policy: str
    pools: tuple[Pool, ...]
    outcomes: tuple[Outcome, ...]  # one a job, in order of arrival

    @cached_property
    def finished(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if not outcome.refusal)

    @cached_property
    def refused(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.refusal)

    @cached_property
    def jcts_s(self) -> tuple[float, ...]:
        return tuple(outcome.jct_s for outcome in self.outcomes if outcome.jct_s is not None)

    @property
    def mean_jct_s(self) -> float | None:
        return fmean(self.jcts_s) if self.jcts_s else None

    @property
    def cost(self) -> float:
        return sum(outcome.cost for outcome in self.outcomes)

    def at(self, time_s: float) -> list[tuple[Job, Segment]]:
        """The jobs that hold GPUs at a moment."""
        return [(o.job, s) for o in self.outcomes for s in o.segments if s.start_s <= time_s < s.end_s]
