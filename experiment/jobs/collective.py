"""The entries of `jobs` that compute, and then run one collective other than an all-reduce."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from trainbed.core.findings import note
from trainbed.experiment.jobs.base import ComputingJob
from trainbed.experiment.sections.fields import Size, Time, key_error
from trainbed.experiment.sections.models import Dtype
from trainbed.topologies.network import Network
from trainbed.workloads.program import Job, Kind, Program, Step

KIND_SPELLINGS = {
    "allreduce": ("all-reduce", "all_reduce"),
    "allgather": ("all-gather", "all_gather"),
    "reduce-scatter": ("reducescatter", "reduce_scatter"),
    "alltoall": ("all-to-all", "all_to_all", "all2all"),
    "broadcast": ("bcast",),
    "parameter-server": ("parameterserver", "parameter_server", "ps"),
}
_KINDS = {spelling: kind for kind, others in KIND_SPELLINGS.items() for spelling in (kind, *others)}


def with_usual_kind(entry: Any) -> Any:
    if isinstance(entry, dict) and isinstance(kind := entry.get("kind"), str):
        return entry | {"kind": _KINDS.get(kind.lower().replace(" ", "-"), kind.lower())}
    return entry


class CollectiveJob(ComputingJob):
    bytes: Size
    compute: Time = Field("0s")  # type: ignore[assignment]
    dtype: Dtype = "fp32"

    def collective(self) -> Step:
        return Step(Kind(self.kind), bytes=self.bytes, dtype=self.dtype)

    def programs(self) -> tuple[Program, ...]:
        step = self.collective()
        padded = step._replace(bytes=step.whole_bytes(self.size))
        return ((Step(Kind.COMPUTE, duration=self.compute), padded),) * self.size

    def compile(self, seed: int, network: Network) -> Job:
        findings = []
        if (size := self.collective().whole_bytes(self.size)) != self.bytes:
            each = "" if self.kind == "broadcast" else " for each rank"
            text = f"Job '{self.name}' has its tensor padded to {size:,} bytes: whole {self.dtype} numbers{each}."
            findings.append(note("padded-tensor", text, self.name))
        return replace(super().compile(seed, network), findings=tuple(findings))


class AllGatherJob(CollectiveJob):
    kind: Literal["allgather"]


class ReduceScatterJob(CollectiveJob):
    kind: Literal["reduce-scatter"]


class AllToAllJob(CollectiveJob):
    most_ranks = 128  # connections grow with its square

    kind: Literal["alltoall"]


class BroadcastJob(CollectiveJob):
    kind: Literal["broadcast"]
    root: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _root_is_a_rank(self) -> Self:
        if self.root >= self.size:
            raise key_error("root", f"the job has no rank {self.root}. Use 0 to {self.size - 1}.")
        return self

    def collective(self) -> Step:
        return super().collective()._replace(root=self.root)
