"""Jobs of kind `broadcast`: one rank's tensor goes to all others."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainbed.experiment.jobs.common.collective import CollectiveJob
from trainbed.experiment.sections.fields import key_error
from trainbed.workloads.program import Step


class BroadcastJob(CollectiveJob):
    spellings = ("bcast",)

    kind: Literal["broadcast"]
    root: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _root_is_a_rank(self) -> Self:
        if self.root >= self.size:
            raise key_error("root", f"the job has no rank {self.root}. Use 0 to {self.size - 1}.")
        return self

    def collective(self) -> Step:
        return super().collective()._replace(root=self.root)
