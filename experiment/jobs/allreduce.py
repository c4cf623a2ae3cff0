"""Jobs of kind `allreduce`: one tensor, or a model's gradients as DistributedDataParallel sums them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainbed.core.gradient_order import Partition
from trainbed.core.units import SECOND, format_time
from trainbed.core.wording import counted
from trainbed.experiment.jobs.common.gradients import GradientJob
from trainbed.experiment.jobs.common.sharding import ShardableJob
from trainbed.experiment.jobs.context import Context, Cost
from trainbed.experiment.sections.fields import TIMES, Interval, Time, key_error
from trainbed.report.assumed_speed import ASSUMED
from trainbed.workloads import simple
from trainbed.workloads.program import Job, Program
from trainbed.workloads.reordering import reordered_program
from trainbed.workloads.sharding import fsdp_units
from trainbed.workloads.training import TrainingStep, ddp_programs

MOST_PASSES = 10_000


class AllReduceJob(ShardableJob, GradientJob):
    spellings = ("all-reduce", "all_reduce")

    kind: Literal["allreduce"]
    accumulation: Annotated[int, Field(ge=1, le=MOST_PASSES)] | None = None
    gpu_slowdown: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False), TIMES] | None = None
    overlap: Time | None = None
    assumed: Interval | None = None

    @model_validator(mode="after")
    def _has_compute_to_change(self) -> Self:
        key = self.first_given("accumulation", "gpu_slowdown", "overlap")
        if key and not self.compute:
            remedy = "Give `bytes` and `compute` in place of the model" if self.trains else "Add that"
            raise key_error(key, f"it acts on `compute`, which this job does not have. {remedy}, or remove it.")
        if (self.overlap or 0) > (self.compute or 0):
            raise key_error("overlap", f"it is part of `compute`. Use at most {format_time(self.compute or 0)}.")
        return self

    def cost(self) -> Cost:
        steps_a_bucket = 3 if self.is_sharded else 2
        steps_a_rank = (self.accumulation or 1) + steps_a_bucket * self.rough_bucket_count()
        return Cost(steps=self.size * steps_a_rank, pairs=2 * self.size)

    def _bucket_count(self, step: TrainingStep) -> int:
        if self.is_fully_sharded:
            return 2 * len(fsdp_units(step, self.bucket))  # they are gathered for each pass
        return super()._bucket_count(step)

    def compile(self, context: Context) -> Job:
        if self.bytes:
            job = self.compiled(self._one_tensor(self.bytes), context.seed)
        elif self.is_sharded:
            job = self.compile_sharded(context.seed, self.bucket)
        else:
            programs = ddp_programs(self.training_step(), len(self.hosts), self.bucket)
            job = self._summed_by(self.compiled(programs, context.seed), programs[0], "bucket")
        if self.assumed:
            return replace(job, details={**job.details, ASSUMED: self.assumed / SECOND})
        return job

    def reorderable_step(self) -> TrainingStep | None:
        return self.training_step() if self.trains and not self.is_sharded else None

    def reordered(self, job: Job, order: Sequence[Partition]) -> Job:
        return self._summed_by(job, reordered_program(self.training_step(), order), "partition")

    def _one_tensor(self, size: int) -> tuple[Program, ...]:
        slowdown = self.gpu_slowdown or 1
        one_pass = round((self.compute or 0) * slowdown)
        overlap = round((self.overlap or 0) * slowdown)
        return simple.allreduce(self.size, size, one_pass, self.dtype or "fp32", self.accumulation or 1, overlap)

    def _summed_by(self, job: Job, program: Program, part: str) -> Job:
        """With every rank on this program, and the account of it. `part` is the word for one of its all-reduces."""
        sizes = [step.bytes for step in program if step.kind.is_collective]
        findings, details = self.account(self.training_step(), f" in {counted(len(sizes), part)}")
        return replace(
            job,
            programs=(program,) * len(job.hosts),
            findings=(*findings, *self.memory_findings()),
            details={**job.details, "training": details | {"buckets": sizes}},
        )
