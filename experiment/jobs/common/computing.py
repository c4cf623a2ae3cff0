"""Jobs whose ranks compute, and so can vary and straggle."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from trainbed.core.errors import SettingError
from trainbed.core.findings import Finding, note
from trainbed.experiment.jobs.base import BaseJob
from trainbed.experiment.sections.fields import ONE_OR_MORE, TIMES, Portion, Section, Share
from trainbed.model.plan import Plan
from trainbed.workloads.program import Job, Program
from trainbed.workloads.variation import Straggler, Variation


class StragglerSection(Section):
    rank: Annotated[int, Field(ge=0)] | None = Field(None, description="the rank that is slow\nDefault: any")
    slowdown: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False, description="of compute"), TIMES]
    chance: Portion | None = Field(None, description="the share of iterations that are slow\nDefault: 100%")

    def straggler(self) -> Straggler:
        return Straggler(self.slowdown, self.rank, 1 if self.chance is None else self.chance)


_Stragglers = Annotated[list[StragglerSection], Field(max_length=100), ONE_OR_MORE]


class ComputingJob(BaseJob):
    jitter: Share = Field("0%", description="either side of each compute step")  # type: ignore[assignment]
    stragglers: _Stragglers | None = Field(None, description="slow ranks")

    def check(self, duration: int | None) -> None:
        for position, straggler in enumerate(self.stragglers or ()):
            if (straggler.rank or 0) >= self.size:
                problem = f"the job has no rank {straggler.rank}. Use 0 to {self.size - 1}."
                raise SettingError(("stragglers", position, "rank"), problem)
        super().check(duration)

    def plan_findings(self, job: Job, plan: Plan) -> Iterator[Finding]:
        if (self.jitter or self.stragglers) and not job.computes:
            text = f"Job '{job.name}' has no compute time, so `jitter` and `stragglers` do nothing."
            yield note("unused-setting", text, job.name)

    def compiled(self, programs: tuple[Program, ...], seed: int) -> Job:
        stragglers = tuple(section.straggler() for section in self.stragglers or ())
        return replace(super().compiled(programs, seed), variation=Variation(seed, self.jitter, stragglers))
