"""An entry of `jobs` of kind `allreduce`: one tensor, or a model's gradients as DistributedDataParallel sums them."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainbed.core.units import SECOND, format_time
from trainbed.experiment.jobs.sharding import ShardableJob
from trainbed.experiment.jobs.training import ModelJob
from trainbed.experiment.sections.fields import TIMES, Interval, Size, Time, key_error
from trainbed.report.assumed_speed import ASSUMED
from trainbed.topologies.network import Network
from trainbed.workloads import simple
from trainbed.workloads.program import ELEMENT_BYTES, Job, Program
from trainbed.workloads.training import TrainingJob, ddp_programs

MOST_PASSES = 10_000


class GradientJob(ModelJob):
    """Its ranks exchange one tensor of `bytes`, or a model's gradients in buckets."""

    bytes: Size | None = None
    compute: Time | None = None
    bucket: Size | None = Field(None, description="of gradients, as DDP's bucket_cap_mb\nDefault: 1MiB, then 25MiB")

    @model_validator(mode="after")
    def _sized_one_way(self) -> Self:
        if self.trains:
            if clash := self.first_given("bytes", "compute"):
                other = ", or set `gpu: {type: A100, efficiency: 30%}`" * (clash == "compute" and bool(self.model))
                raise key_error(clash, f"it follows from `{self.first_given('model', 'profile')}`. Remove one{other}.")
            return self
        if self.bytes is None:
            raise ValueError("`bytes` is missing. Add it, as in 'bytes: 20MB', or a `model`, as in 'model: resnet50'.")
        if self.bucket:
            raise key_error("bucket", "`bytes` is one tensor, summed after `compute`. Remove it, or name a `model`.")
        if lack := -self.bytes % ELEMENT_BYTES[self.dtype or "fp32"]:
            raise key_error("bytes", f"a tensor of {self.dtype} cannot be {self.bytes}B. Use {self.bytes + lack}B.")
        self.compute = self.compute or 0
        return self


class AllReduceJob(ShardableJob, GradientJob):
    kind: Literal["allreduce"]
    accumulation: Annotated[int, Field(ge=1, le=MOST_PASSES)] | None = None
    gpu_slowdown: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False), TIMES] | None = None
    overlap: Time | None = None
    assumed: Interval | None = None

    @model_validator(mode="after")
    def _has_compute_to_change(self) -> Self:
        if (key := self.first_given("accumulation", "gpu_slowdown", "overlap")) and not self.compute:
            remedy = "Give `bytes` and `compute` in place of the model" if self.trains else "Add that"
            raise key_error(key, f"it acts on `compute`, which this job does not have. {remedy}, or remove it.")
        if (self.overlap or 0) > (self.compute or 0):
            raise key_error("overlap", f"it is part of `compute`. Use at most {format_time(self.compute or 0)}.")
        return self

    def compile(self, seed: int, network: Network) -> Job:
        job = self._compile(seed)
        return replace(job, details={**job.details, ASSUMED: self.assumed / SECOND}) if self.assumed else job

    def summed_by(self, job: TrainingJob, program: Program, part: str) -> TrainingJob:
        """With every rank on this program, and the account of it. `part` is the word for one of its all-reduces."""
        sizes = [item.bytes for item in program if item.kind.is_collective]
        findings, details = self.account(job.training, f" in {len(sizes)} {part}{'s' * (len(sizes) > 1)}")
        return replace(
            job,
            programs=(program,) * len(job.hosts),
            findings=(*findings, *self.memory_findings()),
            details={**job.details, "training": details | {"buckets": sizes}},
        )

    def _compile(self, seed: int) -> Job:
        if self.bytes:
            one_pass, overlap = (round((time or 0) * (self.gpu_slowdown or 1)) for time in (self.compute, self.overlap))
            passes = self.accumulation or 1
            programs = simple.allreduce(self.size, self.bytes, one_pass, self.dtype or "fp32", passes, overlap)
            return self.compiled(programs, seed)
        if self.is_sharded:
            return self.compile_sharded(seed, self.bucket)
        step = self.training_step()
        programs = ddp_programs(step, len(self.hosts), self.bucket)
        job = TrainingJob.of(self.compiled(programs, seed), training=step, bucket=self.bucket)
        return self.summed_by(job, programs[0], "bucket")
