"""The key `sharding` of an `allreduce` job."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainbed.core.findings import note
from trainbed.core.wording import counted
from trainbed.experiment.jobs.common.training import ModelJob
from trainbed.experiment.sections.fields import key_error
from trainbed.workloads.program import Job, Kind
from trainbed.workloads.sharding import fsdp_program, fsdp_units, zero_program


class ShardableJob(ModelJob):
    sharding: Literal["none", "zero1", "zero2", "zero3", "fsdp"] | None = Field(
        None, description="what the ranks divide: the optimiser's state, gradients too, or parameters too"
    )
    prefetch: Annotated[int, Field(ge=0, le=1000)] | None = Field(
        None, description="for fsdp, the units gathered ahead of the one that computes\nDefault: 1"
    )

    @field_validator("sharding", mode="before")
    @classmethod
    def _any_spelling(cls, word: Any) -> Any:
        return word.lower().replace("-", "").replace("_", "") if isinstance(word, str) else word

    @model_validator(mode="after")
    def _has_layers_to_shard(self) -> Self:
        if self.is_sharded and not self.trains:
            raise key_error(
                "sharding", "it needs a `model` or a `profile`. Add one, as in 'model: gpt2', or remove it."
            )
        if self.prefetch is not None and not self.sharding:
            raise key_error("prefetch", "it is for 'sharding: fsdp'. Add that, or remove it.")
        return self

    @property
    def is_sharded(self) -> bool:
        return self.sharding not in (None, "none")

    @property
    def is_fully_sharded(self) -> bool:
        return self.sharding in ("zero3", "fsdp")

    def compile_sharded(self, seed: int, bucket: int | None) -> Job:
        step, ranks = self.training_step(), len(self.hosts)
        if self.is_fully_sharded:
            units = fsdp_units(step, bucket)
            program = fsdp_program(step, ranks, units, 1 if self.prefetch is None else self.prefetch)
        else:
            program = zero_program(step, ranks, bucket, scatters=self.sharding == "zero2")
        sizes = [item.bytes for item in program if item.kind in (Kind.ALLREDUCE, Kind.REDUCE_SCATTER)]
        part = "unit" if self.is_fully_sharded else "bucket"
        sent = f" in {counted(len(sizes), part)} under {self.sharding}"
        findings, details = self.account(replace(step, optimizer=step.optimizer // ranks), sent)
        if self.prefetch is not None and not self.is_fully_sharded:
            text = f"Job '{self.name}' gathers no units under {self.sharding}, so its `prefetch` does nothing."
            findings.append(note("unused-setting", text, self.name))
        kept_whole = {"zero1": 2, "zero2": 1}.get(str(self.sharding), 0)  # parameters, and gradients
        findings += self.memory_findings(kept_whole * step.element_bytes)
        details |= {"sharding": self.sharding, "buckets": sizes}
        return replace(self.compiled((program,) * ranks, seed), findings=tuple(findings), details={"training": details})
