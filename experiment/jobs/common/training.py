"""Jobs whose ranks sum gradients: their keys, the training step that those give, and its account."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from trainbed.core.errors import SettingError, blamed_on
from trainbed.core.findings import Finding, note, warning
from trainbed.core.units import MILLISECOND, SECOND
from trainbed.core.wording import counted
from trainbed.experiment.jobs.common.computing import ComputingJob
from trainbed.experiment.jobs.context import Locate
from trainbed.experiment.sections.fields import Size, Time, forbid, key_error
from trainbed.experiment.sections.model_profile import ModelProfile, ProfileOrFile, read_model_profile
from trainbed.experiment.sections.models import ArchitectureSection, Dtype, GpuSection
from trainbed.workloads.models.architecture import Architecture
from trainbed.workloads.models.estimate import STATE_BYTES, estimate_step, estimate_update
from trainbed.workloads.models.gpus import USUAL_GPU
from trainbed.workloads.program import ELEMENT_BYTES, Job, Program
from trainbed.workloads.training import Precision, TrainingStep, ddp_buckets

_KEPT_WHOLE = {"zero1": 2, "zero2": 1}  # copies of the model: its parameters, and its gradients


class GradientJob(ComputingJob):
    """Its ranks exchange one tensor of `bytes`, or in buckets the gradients of a `model` or a `profile`."""

    model: ArchitectureSection | None = Field(None, description="a name such as resnet50, or a transformer's shape")
    gpu: GpuSection | None = Field(None, description=f"what each rank computes on\nDefault: {USUAL_GPU}")
    batch: Annotated[int, Field(ge=1, le=10**6)] | None = Field(None, description="of each rank\nDefault: the model's")
    dtype: Dtype | None = Field(None, description="of the tensors\nDefault: fp32, or the profile's")
    autocast: bool | None = Field(None, description="compute in 16 bits, with fp32 parameters and gradients")
    profile: ProfileOrFile | None = Field(None, description="a file from `trainbed profile`, or a *.bk.log")
    forward: Time | None = Field(None, description="for a profile that has none\nDefault: half the backward pass")
    optimizer: Time | None = Field(None, description="the optimiser's step, unless a profile has it")
    bytes: Size | None = None
    compute: Time | None = None
    bucket: Size | None = Field(None, description="of gradients, as DDP's bucket_cap_mb\nDefault: 1MiB, then 25MiB")

    @model_validator(mode="after")
    def _trains_one_way(self) -> Self:
        if self.model:
            forbid(self, "profile", because="`model` already says what is trained. Keep one of the two.")
            self.gpu = self.gpu or GpuSection(type=USUAL_GPU)
        else:
            measured = "a profile's times are measured, so it would do nothing. Remove it."
            no_model = "it needs a `model`. Add one, as in 'model: resnet50', or remove it."
            forbid(self, "gpu", "batch", "autocast", because=measured if self.trains else no_model)
        if self.profile is None:
            forbid(self, "forward", because="it is only for a `profile` that has no forward pass. Remove it.")
            self.dtype = self.dtype or "fp32"
        if not self.trains:
            forbid(self, "optimizer", because="it needs a `model` or a `profile`. Add one, or remove it.")
        if self.autocast and self.dtype not in (None, "fp32"):
            raise key_error("autocast", f"it keeps gradients in fp32, and `dtype` is {self.dtype}. Remove one.")
        return self

    @model_validator(mode="after")
    def _sized_one_way(self) -> Self:
        if self.trains:
            follows = f"it follows from `{'model' if self.model else 'profile'}`. Remove one"
            other_way = ", or set `gpu: {type: A100, efficiency: 30%}`" if self.model else ""
            forbid(self, "bytes", because=f"{follows}.")
            forbid(self, "compute", because=f"{follows}{other_way}.")
            return self
        if self.bytes is None:
            raise ValueError("`bytes` is missing. Add it, as in 'bytes: 20MB', or a `model`, as in 'model: resnet50'.")
        forbid(self, "bucket", because="`bytes` is one tensor, summed after `compute`. Remove it, or name a `model`.")
        lack = -self.bytes % ELEMENT_BYTES[self.dtype or "fp32"]
        if lack:
            raise key_error("bytes", f"a tensor of {self.dtype} cannot be {self.bytes}B. Use {self.bytes + lack}B.")
        self.compute = self.compute or 0
        return self

    @property
    def trains(self) -> bool:
        return self.model is not None or self.profile is not None

    def read_files(self, locate: Locate) -> None:
        if isinstance(self.profile, str):
            file = locate(self.profile, ("profile",))
            with blamed_on("profile"):
                self.profile = read_model_profile(file)

    def training_step(self) -> TrainingStep:
        """Call it once the profile has been read."""
        if isinstance(self.profile, ModelProfile):
            for key, measured in ("forward", self.profile.layers), ("optimizer", self.profile.optimizer_ns):
                if measured is not None and getattr(self, key) is not None:
                    raise SettingError((key,), "the profile has this time, as measured. Remove it.")
            return self.profile.step(self.dtype or self.profile.dtype, self.forward, self.optimizer)
        model, gpu = self._model_and_gpu()
        rate = gpu.figures().memory_rate
        update = self.optimizer
        if update is None:
            update = estimate_update(model, rate) if rate else 0
        flops = 1e12 * gpu.peak(self._arithmetic) * gpu.share(self._arithmetic, model.efficiency)
        return estimate_step(model, self.batch or model.batch, self.dtype or "fp32", flops, update)

    def rough_bucket_count(self) -> int:
        if not self.trains:
            return 1
        try:
            return self._bucket_count(self.training_step())
        except SettingError:
            return 1  # compiling says what is wrong

    def _bucket_count(self, step: TrainingStep) -> int:
        return len(ddp_buckets(step, self.bucket))

    def with_account(self, job: Job, step: TrainingStep, sizes: list[int], part: str, sharding: str = "") -> Job:
        """In words, and for summary.json. Gradients leave in parts of these `sizes`, and `part` is the word for one."""
        profile = self.profile if isinstance(self.profile, ModelProfile) else None
        what, source, details = self._measurement(profile, step) if profile else self._estimate()
        times = {"compute": step.compute, "forward": step.forward, "backward": step.backward}
        details |= {"dtype": step.dtype, "parameters": step.elements, "bytes": step.bytes}
        details |= {f"{name}_s": time / SECOND for name, time in (times | {"optimizer": step.optimizer}).items()}
        sent = counted(len(sizes), part)
        if sharding:
            sent += f" under {sharding}"
            details["sharding"] = sharding
        details["buckets"] = sizes
        parts = f"{_ms(step.forward)} forward, {_ms(step.backward)} backward, {_ms(step.optimizer)} optimiser"
        text = (
            f"Job '{self.name}' {what}: {step.bytes:,} bytes of {step.dtype} gradients in {sent}, and "
            f"{_ms(step.compute)} ms of compute ({parts}). {source}"
        )
        findings = note("job-inputs", text, self.name), *self._on_memory(step, sharding)
        return replace(job, findings=findings, details={**job.details, "training": details})

    def _on_memory(self, step: TrainingStep, sharding: str) -> list[Finding]:
        """With sharding, a rank keeps part of each parameter's state whole, and its share of the rest."""
        if not self.model:
            return []
        model, gpu = self._model_and_gpu()
        each, memory = STATE_BYTES[model.optimizer], gpu.figures().memory
        kept = _KEPT_WHOLE.get(sharding, 0) * step.element_bytes if sharding else each
        state = model.elements * (kept + (each - kept) / len(self.hosts))
        if not 0 < memory < state:
            return []
        text = (
            f"Job '{self.name}' would not fit on a real {gpu.type}, which has {memory / 2**30:.0f} GiB: parameters, "
            f"gradients and the optimiser's state alone take {state / 2**30:.0f} GiB."
        )
        return [warning("gpu-memory", text, self.name)]

    def compiled(self, programs: tuple[Program, ...], seed: int) -> Job:
        """Buckets, sharding and schemes cut a model's compute differently, which must not change how it varies."""
        job = super().compiled(programs, seed)
        return replace(job, variation=replace(job.variation, by_iteration=self.trains))

    def _model_and_gpu(self) -> tuple[Architecture, GpuSection]:
        assert self.model and self.gpu
        return self.model.architecture(), self.gpu

    @property
    def _arithmetic(self) -> Precision:
        return "fp16" if self.autocast else self.dtype or "fp32"

    def _estimate(self) -> tuple[str, str, dict[str, Any]]:
        model, gpu = self._model_and_gpu()
        batch, figures = self.batch or model.batch, gpu.figures()
        peak, share = gpu.peak(self._arithmetic), gpu.share(self._arithmetic, model.efficiency)
        source = f"Times are estimated from counted operations, at an assumed {100 * share:g}% of {peak:g} TFLOPS."
        remark = gpu.remark_on(self._arithmetic)
        if remark:
            source += f" {remark}"
        if self.optimizer is None and not figures.memory_rate:
            source += " The optimiser's time on this GPU is not known: set `optimizer`."
        details = {"model": model.name, "times": "estimated", "gpu": gpu.type, "batch": batch}
        if self.model:
            details |= self.model.model_dump(include={"sequence", "recompute"}, exclude_none=True)
        what = f"trains {model.name} on one {gpu.type} a rank, in batches of {batch} ({model.sample})"
        return what, source, details | {"tflops": peak, "efficiency": share}

    def _measurement(self, profile: ModelProfile, step: TrainingStep) -> tuple[str, str, dict[str, Any]]:
        source, assumed = f"Times are measured, on {profile.device or 'a device that the profile does not name'}.", []
        if profile.layers is None:
            assumed.append("forward")
            how = "to be half the backward one: set `forward`" if self.forward is None else "as `forward` says"
            source += f" The forward pass was not, and is assumed {how}."
        if profile.optimizer_ns is None:
            assumed.append("optimizer")
            how = "to take no time: set `optimizer`" if self.optimizer is None else "as `optimizer` says"
            source += f" The optimiser's step was not, and is assumed {how}."
        if step.dtype != profile.dtype:
            source += f" They are those of {profile.dtype}: `dtype` changes only what is sent."
        what = f"replays {profile.model}" + (f", in batches of {profile.batch}" if profile.batch else "")
        details = {"model": profile.model, "times": "measured", "gpu": profile.device, "batch": profile.batch}
        return what, source, details | {"assumed": assumed}


def _ms(time: int) -> str:
    return f"{time / MILLISECOND:.{1 if time >= 10 * MILLISECOND else 2}f}"
