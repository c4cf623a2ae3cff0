"""Jobs of kind `ping`: a message, and its answer."""

from typing import Literal

from pydantic import Field

from trainbed.experiment.jobs.base import BaseJob
from trainbed.experiment.sections.fields import Size
from trainbed.workloads import simple
from trainbed.workloads.program import Pattern, Program


class PingJob(BaseJob):
    uses_gloo = False
    pattern = Pattern.PAIRS
    most_ranks = 2
    may_share_hosts = False

    kind: Literal["ping"]
    bytes: Size = Field("1B")  # type: ignore[assignment]

    def programs(self) -> tuple[Program, ...]:
        return simple.ping(self.bytes)
