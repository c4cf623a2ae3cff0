"""An entry of `jobs` of kind `parameter-server`."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainbed.experiment.jobs.allreduce import GradientJob
from trainbed.experiment.sections.fields import key_error
from trainbed.topologies.network import Network
from trainbed.workloads.parameter_server import model_buckets, one_bucket, parameter_server
from trainbed.workloads.program import ELEMENT_BYTES, Job


class ParameterServerJob(GradientJob):
    most_ranks = 128  # connections grow with servers times workers

    kind: Literal["parameter-server"]
    servers: Annotated[int, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _every_rank_has_work(self) -> Self:
        if self.servers >= self.size:
            problem = f"{self.servers} of the job's {self.size} ranks leaves no worker. Use fewer, or add hosts."
            raise key_error("servers", problem)
        if self.bytes and self.bytes < (least := self.servers * ELEMENT_BYTES[self.dtype or "fp32"]):
            raise key_error("bytes", f"{self.bytes}B is less than a number for each server. Use at least {least}B.")
        for straggler in self.stragglers or ():
            if straggler.rank is not None and straggler.rank < self.servers:
                problem = f"rank {straggler.rank} is a server, and does not compute. Name one from {self.servers} on."
                raise key_error("stragglers", problem)
        return self

    def compile(self, seed: int, network: Network) -> Job:
        if self.bytes:
            element = ELEMENT_BYTES[self.dtype or "fp32"]
            buckets = one_bucket(self.bytes // element, self.compute or 0)
            return self.compiled(parameter_server(self.size, self.servers, buckets, element), seed)
        step = self.training_step()
        buckets = model_buckets(step, self.bucket)
        programs = parameter_server(self.size, self.servers, buckets, step.element_bytes, step.optimizer)
        findings, details = self.account(step, f" in {len(buckets)} bucket{'s' * (len(buckets) > 1)}")
        details["buckets"] = [bucket.elements * step.element_bytes for bucket in buckets]
        job = self.compiled(programs, seed)
        return replace(job, findings=(*findings, *self.memory_findings()), details={"training": details})
