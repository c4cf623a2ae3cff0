"""An entry of `jobs` of kind `pipeline`, and its way through the planner."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from trainbed.core.errors import SettingError, suggest
from trainbed.core.findings import Finding, note, warning
from trainbed.experiment.jobs.base import ComputingJob
from trainbed.experiment.jobs.pipeline.account import details_of, findings_on
from trainbed.experiment.sections.fields import Each, Size, Time, key_error
from trainbed.experiment.sections.models import Dtype, GpuSection, ModelSection
from trainbed.schedulers.pipeline.baselines import interleaved_depth
from trainbed.schedulers.pipeline.layers import Device, Model
from trainbed.schedulers.pipeline.planner import DIVISIONS, DoesNotFit, PipelinePlan, plan_model, plan_stages
from trainbed.schedulers.pipeline.scheduling import SCHEDULES
from trainbed.schedulers.pipeline.ways import Ways
from trainbed.topologies.network import Network
from trainbed.topologies.routes import Routes
from trainbed.workloads.pipeline import Costs
from trainbed.workloads.program import Job
from trainbed.workloads.tensor_parallel import Shards
from trainbed.workloads.training import with_dtype

_T = TypeVar("_T")
_BY_HAND = {"forward": "10ms", "backward": "20ms", "activation": "12MB"}
_SPELLINGS = {"zero_bubble": "zero-bubble", "zerobubble": "zero-bubble", "zb-h1": "zero-bubble"}
_MOST_PASSES = 2_200_000


def _too_many_exchanges(count: int) -> str:
    problem = f"tensor parallelism makes that {count:,} collectives an iteration, counted at every rank."
    return f"{problem} Stay under {_MOST_PASSES:,}."


class PipelineJob(ComputingJob):
    kind: Literal["pipeline"]
    schedule: str = "1f1b"
    microbatches: Annotated[int, Field(ge=1, le=1024)]
    forward: Each[Time] | None = None
    backward: Each[Time] | None = None
    activation: Each[Size] | None = None
    gradients: Each[Size] | None = None
    model: ModelSection | None = None
    gpu: Each[GpuSection] | None = None
    dtype: Dtype | None = None
    division: str | list[int] | None = None
    in_flight: Each[Annotated[int, Field(ge=1)]] | None = None
    chunks: Annotated[int, Field(ge=2, le=64)] | None = None
    replicas: Annotated[int, Field(ge=1)] = 1
    tensor_parallel: Annotated[int, Field(ge=1, le=1024)] = 1
    blocks: Each[Annotated[int, Field(ge=1, le=1024)]] | None = None
    scatter_gather: bool | None = None
    take_turns: bool | None = None
    reduce: Literal["ring", "hierarchical"] = "hierarchical"
    connections: Annotated[int, Field(ge=1, le=32)] = 1

    @field_validator("schedule")
    @classmethod
    def _known_schedule(cls, name: str) -> str:
        known = _SPELLINGS.get(name.lower(), name.lower())
        if known not in SCHEDULES:
            raise ValueError(f"unknown schedule '{name}'. {suggest(name, SCHEDULES)}")
        return known

    @field_validator("division", mode="before")
    @classmethod
    def _known_division(cls, value: Any) -> Any:
        if isinstance(value, list) and all(str(count).isdecimal() and int(count) for count in value):
            return [int(count) for count in value]
        if value is None or str(value).lower() in DIVISIONS:
            return value and value.lower()
        raise ValueError(f"'{value}' is no division. Use {', '.join(DIVISIONS)}, or each stage's layers, as in [5, 7].")

    @model_validator(mode="after")
    def _costs_given_one_way(self) -> Self:
        if self.model:
            if clash := next((key for key in (*_BY_HAND, "gradients", "blocks") if getattr(self, key)), None):
                raise key_error(clash, "it follows from `model`. Keep one of the two.")
            if self.tensor_parallel > 1 and self.model.tensor_parallel > 1:
                problem = "the model's `tensor_parallel` hides a stage's GPUs in one rank, and this makes each a rank."
                raise key_error("tensor_parallel", f"{problem} Keep one of the two.")
            if self.model.is_measured and self.dtype:
                raise key_error("dtype", "the model's sizes and times are measured, and cannot follow it. Remove it.")
            if not self.gpu:
                raise key_error("gpu", "`model` needs it. Add it, as in 'gpu: A100-80', or a list with each site's.")
            if self.model.is_measured and (key := next((k for g in self.gpu for k in g.speed_keys()), None)):
                raise key_error("gpu", f"the model's times are measured, so `{key}` would do nothing. Remove it.")
            return self
        if stray := next((key for key in ("gpu", "division") if getattr(self, key)), None):
            raise key_error(stray, "it needs a `model`. Add one, as in 'model: gpt3-1.3b', or remove it.")
        if missing := next((key for key in _BY_HAND if not getattr(self, key)), None):
            raise ValueError(f"`{missing}` is missing. Add it, as in '{missing}: {_BY_HAND[missing]}', or a `model`.")
        return self

    @model_validator(mode="after")
    def _shaped_alike(self) -> Self:
        if self.size % self.replicas:
            raise key_error("replicas", f"{self.size} hosts do not make {self.replicas} equal replicas. Change either.")
        if (each := self.size // self.replicas) % self.tensor_parallel:
            problem = f"a replica's {each} ranks do not make stages of {self.tensor_parallel}."
            raise key_error("tensor_parallel", f"{problem} Give the job stages x replicas x tensor_parallel ranks.")
        if self.size == self.replicas and not (self.gradients or self.model):
            raise key_error("replicas", "replicas of one stage send nothing but `gradients`. Add their size.")
        if self.schedule == "interleaved":
            self.chunks = self.chunks or 2
            if self.stages < 2:
                raise key_error("schedule", "one stage has nothing to interleave. Use 1f1b.")
            if spare := self.microbatches % self.stages:
                better = self.microbatches + self.stages - spare
                raise key_error("microbatches", f"`interleaved` needs a multiple of its stages. Use {better}.")
            if odd := next((count for count in self.blocks or () if count % self.chunks), None):
                raise key_error("blocks", f"{odd} do not make {self.chunks} equal chunks. Use a multiple of that.")
        for key in ("forward", "backward", "gradients", "in_flight", "blocks", "activation"):
            wanted = self.stages - (key == "activation" and self._chunks == 1)
            if len(values := getattr(self, key) or [None]) not in (1, wanted):
                what = "each stage that sends forward" if key == "activation" else "each stage"
                raise key_error(key, f"it has {len(values)} entries. Give one for all, or {wanted}: one for {what}.")
        if self.passes > _MOST_PASSES:
            problem = f"that is {self.passes:,} passes an iteration."
            raise key_error("microbatches", f"{problem} Stay under {_MOST_PASSES:,}.")
        if self.least_exchanges > _MOST_PASSES:
            raise key_error("microbatches", _too_many_exchanges(self.least_exchanges))
        return self

    @property
    def passes(self) -> int:
        return 2 * self.size * self._chunks * self.microbatches

    @property
    def least_exchanges(self) -> int:
        """The collectives of tensor parallelism, as far as they are known before planning: two a block each way."""
        if self.tensor_parallel == 1:
            return 0
        if self.model and not self.model.is_measured:
            blocks = self.model.transformer().layers
        else:
            blocks = sum(self._by_stage(self.blocks or [self._chunks]))
        return 4 * blocks * self.tensor_parallel * self.replicas * self.microbatches

    @property
    def stages(self) -> int:
        return self.size // self.replicas // self.tensor_parallel

    @property
    def _chunks(self) -> int:
        """`chunks` may stay in a file whose schedule is being varied."""
        return (self.chunks or 1) if self.schedule == "interleaved" else 1

    @property
    def _asked_division(self) -> str | list[int]:
        """Defaults that follow from the schedule stay unset, so that a resolved file can be run under another."""
        return self.division or ("memory" if self.schedule == "jeeves" else "even")

    def compile(self, seed: int, network: Network) -> Job:
        try:
            plan = self.plan(seed, network)
        except DoesNotFit as error:
            other = "'division: memory', " * (self._asked_division != "memory")
            remedy = f"Use {other}more stages, a larger `tensor_parallel` or a smaller microbatch."
            raise SettingError(("model",), f"{error} {remedy}") from None
        if (count := plan.exchange_count()) > _MOST_PASSES:
            raise SettingError(("microbatches",), _too_many_exchanges(count))
        details = details_of(plan)
        if self.model:
            details["times"] = "measured" if self.model.is_measured else "estimated"
        findings = findings_on(
            self.name, self.schedule, plan, details, is_estimate=not (self.model and self.model.is_measured)
        )
        if self.replicas > 1 and not any(plan.gradients):
            text = f"The replicas of job '{self.name}' wait for each other, but have no `gradients` to sum."
            findings.append(note("job-inputs", text, self.name))
        if self.model and not self.model.is_measured:
            details["dtype"] = self.dtype or "fp16"
            if not self.dtype:
                text = f"Job '{self.name}' has no `dtype`, so it computes and sends in 16 bits."
                findings.append(note("job-inputs", text, self.name))
        findings += self._tensor_findings()
        remarks = [gpu.remark_on(self.dtype) for gpu in self.gpu or ()]
        findings += [note("job-inputs", remark, self.name) for remark in remarks if remark]
        job = self.compiled(with_dtype(plan.programs(), self.dtype or "fp32"), seed)
        return replace(job, connections=self.connections, findings=tuple(findings), details={"pipeline": details})

    def _tensor_findings(self) -> list[Finding]:
        if self.tensor_parallel == 1:
            idle = (key for key in ("blocks", "scatter_gather") if getattr(self, key) is not None)
            return [
                note(
                    "unused-setting",
                    f"Job '{self.name}' has no `tensor_parallel`, so its `{key}` does nothing.",
                    self.name,
                )
                for key in idle
            ]
        if self.model and self.model.is_measured:
            taken = f"Job '{self.name}' takes its measured times as each rank's, not dividing them by `tensor_parallel`"
            text = f"{taken}. It adds its all-reduces to profiled times, which may include the profiler's own."
            return [warning("profiled-tensor-parallel", text, self.name)]
        if not (self.model or self.blocks):
            text = f"Job '{self.name}' has no `blocks`, so each pass is one transformer block, with two all-reduces."
            return [note("job-inputs", text, self.name)]
        return []

    def reshaped(self, hosts: list[str], replicas: int, microbatches: int) -> "PipelineJob":
        shape = {"hosts": hosts, "replicas": replicas, "microbatches": microbatches}
        return self.model_copy(update=shape)

    def plan(self, seed: int, network: Network, routes: Routes | None = None) -> PipelinePlan:
        sites = [network.host_sites[host] for host in self.hosts]
        recompute = bool(self.model and self.model.recompute)
        shards = Shards(self.tensor_parallel, self.scatter_gather is not False, recompute)
        ways = Ways(routes or Routes(network), self.hosts, sites, self.replicas, (seed, self.name), shards)
        turns = self.schedule == "jeeves" if self.take_turns is None else self.take_turns
        hierarchical = self.reduce == "hierarchical"
        if not self.model:
            sizes, costs = self._by_stage(self.gradients or [0]), self._costs()
            choices: dict[str, Any] = {"schedule": self.schedule, "take_turns": turns, "hierarchical": hierarchical}
            return plan_stages(costs, self._caps(), sizes, self.microbatches, ways, **choices)
        by_site = self._devices(self.model, 1 + max(network.host_sites.values()))
        workers = [[ways.ranks(replica, stage) for stage in range(self.stages)] for replica in range(self.replicas)]
        devices = [[self._device([sites[rank] for rank in ranks], by_site) for ranks in own] for own in workers]
        model = Model(devices, ways, self.microbatches, self._chunks, self._caps(), hierarchical)
        return plan_model(model, schedule=self.schedule, division=self._division(model), take_turns=turns)

    def _by_stage(self, values: Sequence[_T]) -> list[_T]:
        return [values[min(stage, len(values) - 1)] for stage in range(self.stages)]

    def _costs(self) -> Costs:
        chunks = self._chunks
        forward, backward = (
            [time // chunks for time in self._by_stage(t or ())] for t in (self.forward, self.backward)
        )
        outputs, counts = self._by_stage(self.activation or ()), self._by_stage(self.blocks or [chunks])
        blocks = [[size] * (count // chunks) for size, count in zip(outputs, counts, strict=True)]
        return Costs(forward * chunks, backward * chunks, outputs * chunks, blocks * chunks)

    def _caps(self) -> list[int]:
        chunks, caps = self._chunks, self._by_stage(self.in_flight or [self.microbatches])
        for stage, cap in enumerate(caps if chunks > 1 else ()):
            needed = min(-(-interleaved_depth(stage, self.stages, chunks) // chunks), self.microbatches)
            if cap < needed:
                problem = f"`interleaved` holds {needed} microbatches' worth at stage {stage}, and {cap} is allowed."
                raise SettingError(("in_flight",), f"{problem} Raise it, or use another schedule.")
        return [min(cap, self.microbatches) * chunks for cap in caps]

    def _devices(self, model: ModelSection, sites: int) -> list[Device]:
        gpus = self.gpu or []
        if len(gpus) not in (1, sites):
            raise SettingError(
                ("gpu",), f"it has {len(gpus)} entries. Give one for all, or one for each of {sites} sites."
            )
        shared = model.model_copy(update={"tensor_parallel": model.tensor_parallel * self.tensor_parallel})
        devices = [shared.on(gpu, self.dtype) for gpu in gpus]
        if len({len(device.layers) for device in devices}) > 1:
            raise SettingError(
                ("model", "layers_on"), "the GPUs' entries differ in their number of layers. Correct one."
            )
        return devices * (sites // len(devices))

    def _device(self, sites: list[int], by_site: list[Device]) -> Device:
        """Of the stage whose ranks are in these sites."""
        gpus = self.gpu or []
        if len(gpus) > 1 and any(gpus[site] != gpus[sites[0]] for site in sites):
            problem = "a stage has ranks in sites with different GPUs, and its shards are equal."
            raise SettingError(("tensor_parallel",), f"{problem} Keep each stage's ranks in one site.")
        return by_site[sites[0]]

    def _division(self, model: Model) -> str | tuple[int, ...]:
        parts = f"{model.parts} {'chunks' if model.chunks > 1 else 'stages'}"
        if model.layers < model.parts:
            raise SettingError(("model",), f"its {model.layers} layers cannot fill {parts}. Use fewer.")
        if not isinstance(self.division, list):
            return str(self._asked_division)
        if (len(self.division), sum(self.division)) != (model.parts, model.layers):
            given = f"it gives {sum(self.division)} layers to {len(self.division)}"
            raise SettingError(("division",), f"{given}. Give the model's {model.layers} to {parts}.")
        return tuple(self.division)
