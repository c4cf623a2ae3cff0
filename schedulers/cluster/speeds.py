"""How fast one model trains at one global batch, and how much memory it takes. Seconds and bytes throughout."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from trainbed.schedulers.cluster import defaults
from trainbed.schedulers.cluster.defaults import ModelFacts, gpu_type

# In a table or trace; derived from one; or resting on a stated assumption.
Source = Literal["measured", "fitted", "default"]


def gpu_memory(gpu: str) -> int:
    return gpu_type(gpu).memory


class Iteration(NamedTuple):
    """`steps` passes over `sub_batch` samples on each GPU. The last pass overlaps the exchange of gradients."""

    sub_batch: int
    steps: int
    compute: float  # one pass
    communication: float
    overlap: float  # the exponent: 1 is no overlap
    source: Source

    @property
    def seconds(self) -> float:
        last: float = (self.compute**self.overlap + self.communication**self.overlap) ** (1 / self.overlap)
        return (self.steps - 1) * self.compute + last

    def scaled(self, factor: float, source: Source) -> "Iteration":
        return self._replace(compute=self.compute * factor, communication=self.communication * factor, source=source)


@dataclass(frozen=True)
class Curve:
    """Compute time by sub-batch and communication time by GPU count, on one GPU type."""

    fixed: float
    per_sample: float
    overlap: float
    gradient_bytes: float
    fitted_communication: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def assumed(cls, facts: ModelFacts, gpu: str) -> "Curve":
        usual = facts.sub_batch / facts.samples_per_s / gpu_type(gpu).speed
        fixed = usual * defaults.FIXED_SHARE
        return cls(fixed, (usual - fixed) / facts.sub_batch, defaults.OVERLAP, 4 * facts.parameters)

    def compute(self, sub_batch: float) -> float:
        return self.fixed + self.per_sample * sub_batch

    def communication(self, gpus: int) -> float:
        known = self.fitted_communication
        if gpus == 1 or not known:
            return self._ring(gpus)
        below = max((count for count in known if count <= gpus), default=min(known))
        above = min((count for count in known if count >= gpus), default=max(known))
        if below == above:
            return known[below] * self._ring(gpus) / self._ring(below)
        return known[below] + (known[above] - known[below]) * math.log(gpus / below) / math.log(above / below)

    def _ring(self, gpus: int) -> float:
        sent = 2 * (gpus - 1) / gpus * self.gradient_bytes
        return sent / defaults.ALLREDUCE_RATE + defaults.ALLREDUCE_ROUND_S * math.log2(gpus)


class Measurements(Protocol):
    """A table of one model on one GPU type."""

    @property
    def largest_sub_batch(self) -> int | None:
        """Above it, the table's jobs accumulate gradients."""

    def curve(self, facts: ModelFacts) -> Curve: ...

    def seconds(self, batch: int, gpus: int) -> tuple[float, Source] | None:
        """One iteration, if the table has it or has figures on both sides of it."""

    def memory(self, sub_batch: int) -> float | None: ...


class Sharer(NamedTuple):
    model: str  # as model_key spells it
    sub_batch: int
    gpus: int


PairSlowdowns = Mapping[tuple[str, Sharer, Sharer], tuple[float, float]]  # the first key is the GPU type


def _doublings(one: Sharer, other: Sharer) -> float:
    return abs(math.log2(one.sub_batch) - math.log2(other.sub_batch))


class Speeds:
    """Shared by the jobs of one model and global batch. Schedulers ask the Job, which adds its own pace."""

    def __init__(
        self,
        facts: ModelFacts,
        batch: int,
        tables: Mapping[str, Measurements] | None = None,
        pairs: PairSlowdowns | None = None,
    ) -> None:
        """A GPU type that has no table is scaled from the first that has one."""
        self.facts = facts
        self.batch = batch
        self.tables = tables or {}
        self.pairs = pairs or {}
        self._iterations: dict[tuple[str, int, int | None], Iteration | None] = {}
        self._step_choices: dict[tuple[str, int], tuple[int, ...]] = {}
        self._pairs_by_models: dict[tuple[str, str, int, str, int], list[tuple[Sharer, Sharer]]] = {}

    def sub_batch(self, gpus: int, steps: int) -> int:
        return -(-self.batch // (gpus * steps))

    def memory(self, sub_batch: int) -> float:
        """On each GPU. By default: the runtime; weights, gradients and Adam's state in fp32; and activations."""
        assumed = defaults.RUNTIME_BYTES + 16 * self.facts.parameters + self.facts.sample_bytes * sub_batch
        return self._tabled_memory(sub_batch) or assumed

    @property
    def memory_source(self) -> Source:
        return "fitted" if self._tabled_memory(1) else "default"

    def step_choices(self, gpu: str, gpus: int) -> tuple[int, ...]:
        """The fewest accumulation steps that fit in memory alone, and their doublings down to one sample."""
        if (gpu, gpus) not in self._step_choices:
            choices = []
            largest = self._largest_sub_batch(gpu, self.sub_batch(gpus, 1)) if gpus <= self.batch else 0
            if largest:
                choices.append(-(-self.sub_batch(gpus, 1) // largest))
                while 2 * choices[-1] * gpus <= self.batch:
                    choices.append(2 * choices[-1])
            self._step_choices[gpu, gpus] = tuple(choices)
        return self._step_choices[gpu, gpus]

    def iteration(self, gpu: str, gpus: int, steps: int | None = None) -> Iteration | None:
        key = (gpu, gpus, steps)
        if key not in self._iterations:
            self._iterations[key] = self._iteration(gpu, gpus, steps)
        return self._iterations[key]

    def nearest_pair(self, gpu: str, own: Sharer, other: Sharer) -> tuple[float, float] | None:
        """The slowdowns at the sub-batches that are nearest in ratio. Of several as near, each job gets its worst."""
        if exact := self.pairs.get((gpu, own, other)):
            return exact
        models = gpu, own.model, own.gpus, other.model, other.gpus
        if models not in self._pairs_by_models:
            self._pairs_by_models[models] = [
                (a, b) for on, a, b in self.pairs if (on, a.model, a.gpus, b.model, b.gpus) == models
            ]
        gaps = {(a, b): _doublings(a, own) + _doublings(b, other) for a, b in self._pairs_by_models[models]}
        if not gaps:
            return None
        least = min(gaps.values())
        nearest = [self.pairs[gpu, a, b] for (a, b), gap in gaps.items() if math.isclose(gap, least)]
        return max(mine for mine, _ in nearest), max(theirs for _, theirs in nearest)

    def _iteration(self, gpu: str, gpus: int, steps: int | None) -> Iteration | None:
        choices = self.step_choices(gpu, gpus)
        if not choices or (steps is not None and steps < choices[0]):
            return None
        fewest = choices[0]
        if not self.tables:
            return self._on_curve(Curve.assumed(self.facts, gpu), gpus, steps or fewest, "default")
        tabled = gpu if gpu in self.tables else next(iter(self.tables))
        table = self.tables[tabled]
        curve = table.curve(self.facts)
        # The curve gives only the shape: it is scaled to pass through the table's own figure.
        factor = 1.0
        source: Source = "fitted" if gpus <= max(curve.fitted_communication, default=1) else "default"
        if found := table.seconds(self.batch, gpus):
            tabled_seconds, tabled_source = found
            tabled_steps = min(self.step_choices(tabled, gpus) or choices)
            factor = tabled_seconds / self._on_curve(curve, gpus, tabled_steps, "fitted").seconds
            source = tabled_source if steps in (None, fewest) else "fitted"
        if tabled != gpu:
            slower = gpu_type(tabled).speed / gpu_type(gpu).speed
            curve = replace(curve, fixed=curve.fixed * slower, per_sample=curve.per_sample * slower)
            source = "default"
        return self._on_curve(curve, gpus, steps or fewest, "fitted").scaled(factor, source)

    def _on_curve(self, curve: Curve, gpus: int, steps: int, source: Source) -> Iteration:
        sub_batch = self.sub_batch(gpus, steps)
        return Iteration(sub_batch, steps, curve.compute(sub_batch), curve.communication(gpus), curve.overlap, source)

    def _tabled_memory(self, sub_batch: int) -> float | None:
        return next(filter(None, (table.memory(sub_batch) for table in self.tables.values())), None)

    def _largest_sub_batch(self, gpu: str, wanted: int) -> int:
        if gpu in self.tables:
            wanted = min(wanted, self.tables[gpu].largest_sub_batch or wanted)
        return wanted - bisect_left(range(wanted, 0, -1), True, key=lambda size: self.memory(size) <= gpu_memory(gpu))
