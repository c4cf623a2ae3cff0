"""The job that every cluster scheduler sees. Seconds, bytes and dollars; GPU types as `gpu_name` spells them."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from trainbed.schedulers.cluster.defaults import MODELS, UNKNOWN_MODEL, USUAL_GPU, ModelFacts, model_key
from trainbed.schedulers.cluster.speeds import Iteration, Sharer, Source, Speeds

_SAME_PACE = 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Alone on `gpus` GPUs of type `gpu` it takes exactly `duration`. All its other speeds are in proportion.

    `steps` is the number of gradient accumulation steps; None means the fewest that fit in memory alone.
    """

    name: str  # unique in its trace
    arrival: float
    gpus: int
    iterations: float
    model: str
    duration: float
    gpu: str
    speeds: Speeds = field(repr=False)
    deadline: float | None = None  # on the clock of `arrival`
    budget: float | None = None
    duration_source: Source = "measured"
    stated_data_bytes: float | None = None

    @property
    def batch(self) -> int:
        """The global batch, which no scheduler changes."""
        return self.speeds.batch

    @property
    def gradient_bytes(self) -> float:
        """A default, as is the checkpoint's size."""
        return 4 * self.speeds.facts.parameters

    @property
    def checkpoint_bytes(self) -> float:
        return 12 * self.speeds.facts.parameters

    @property
    def data_bytes(self) -> float:
        return self.speeds.facts.data_bytes if self.stated_data_bytes is None else self.stated_data_bytes

    def step_choices(self, gpu: str, gpus: int) -> tuple[int, ...]:
        """Ascending, so sub-batches halve. Empty if the job cannot run there."""
        return self.speeds.step_choices(gpu, gpus)

    def sub_batch(self, gpus: int, steps: int) -> int:
        return self.speeds.sub_batch(gpus, steps)

    def memory(self, gpus: int, steps: int) -> float:
        """On each GPU."""
        return self.speeds.memory(self.speeds.sub_batch(gpus, steps))

    def rate(self, gpu: str, gpus: int, steps: int | None = None) -> float:
        """Iterations a second, alone. 0 if it cannot run there: too little memory, or more GPUs than samples."""
        there = self.speeds.iteration(gpu, gpus, steps)
        return self.iterations / self.duration * (self._as_asked().seconds / there.seconds) if there else 0.0

    def iteration(self, gpu: str, gpus: int, steps: int | None = None) -> Iteration | None:
        """The parts of 1 / rate, and where they come from."""
        there, asked = self.speeds.iteration(gpu, gpus, steps), self._as_asked()
        if there is None:
            return None
        pace = self.duration / self.iterations / asked.seconds
        if (gpu, gpus, there.steps) == (self.gpu, self.gpus, asked.steps):
            return there.scaled(pace, self.duration_source)
        rescaled = there.source == "measured" and abs(pace - 1) > _SAME_PACE
        return there.scaled(pace, "fitted" if rescaled else there.source)

    def _as_asked(self) -> Iteration:
        asked = self.speeds.iteration(self.gpu, self.gpus)
        assert asked is not None, f"job {self.name} cannot run on the GPUs that it asks for"
        return asked


def measured_slowdowns(gpu: str, a: Job, a_steps: int, b: Job, b_steps: int) -> tuple[float, float] | None:
    """How many times slower each runs while they share GPUs, at least 1, at the nearest sub-batches measured.

    None if nobody measured these two models together on this type and count of GPUs.
    """
    if not _same_pairs(a, b):
        return None
    return a.speeds.nearest_pair(gpu, _sharer(a, a_steps), _sharer(b, b_steps))


def measured_together(gpu: str, a: Job, a_steps: int, b: Job, b_steps: int) -> bool:
    """Whether somebody ran the two at these very sub-batches."""
    return _same_pairs(a, b) and (gpu, _sharer(a, a_steps), _sharer(b, b_steps)) in a.speeds.pairs


def _same_pairs(a: Job, b: Job) -> bool:
    """In another table, the same name may be another workload."""
    return bool(a.speeds.pairs) and a.speeds.pairs is b.speeds.pairs


def _sharer(job: Job, steps: int) -> Sharer:
    return Sharer(model_key(job.model), job.sub_batch(job.gpus, steps), job.gpus)


def model_facts(model: str, sub_batch: int) -> ModelFacts:
    """An unknown model's samples could be of any size, so the sub-batch that it asks for counts as its usual one."""
    if known := MODELS.get(model_key(model)):
        return known
    ratio = sub_batch / UNKNOWN_MODEL.sub_batch
    return UNKNOWN_MODEL._replace(
        sub_batch=sub_batch,
        samples_per_s=UNKNOWN_MODEL.samples_per_s * ratio,
        sample_bytes=UNKNOWN_MODEL.sample_bytes / ratio,
    )


def usual_batch(model: str, gpus: int) -> int:
    return MODELS.get(model_key(model), UNKNOWN_MODEL).sub_batch * gpus


def make_job(
    name: str,
    arrival: float,
    gpus: int,
    duration: float,
    *,
    model: str = "unknown",
    batch: int | None = None,
    iterations: float = 1000,
    gpu: str = USUAL_GPU,
    deadline: float | None = None,
    budget: float | None = None,
    data_bytes: float | None = None,
) -> Job:
    """A job with default speeds, for programs that make their own traces."""
    speeds = _default_speeds(model, batch or usual_batch(model, gpus), gpus)
    return Job(name, arrival, gpus, iterations, model, duration, gpu, speeds, deadline, budget, "measured", data_bytes)


@lru_cache(maxsize=4096)
def _default_speeds(model: str, batch: int, gpus: int) -> Speeds:
    return Speeds(model_facts(model, -(-batch // gpus)), batch)


class Skipped(NamedTuple):
    """A row of a trace that cannot run."""

    place: str  # the file and line
    name: str
    reason: str  # the same words for every row with this fault, so that they can be counted
    value: str = ""  # the cell at fault


@dataclass(frozen=True)
class Trace:
    format: str
    gpu: str  # the type on which the jobs take their `duration`
    jobs: tuple[Job, ...]  # by arrival; the first arrives at 0
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()  # a sentence for each assumption
    origin: float = 0  # the first arrival on the file's own clock, in seconds

    def explain_skipped(self) -> list[str]:
        """A line for each reason, with its count and first row."""
        groups: dict[str, list[Skipped]] = {}
        for row in self.skipped:
            groups.setdefault(row.reason, []).append(row)
        lines = []
        for reason, rows in groups.items():
            value = f": {rows[0].value!r}" if rows[0].value else ""
            lines.append(f"{len(rows):,} skipped: {reason} (first at {rows[0].place}{value})")
        return lines
