"""Jobs of kind `bulk`: one host sends to another, as fast as TCP lets it."""

from typing import Literal

from trainbed.experiment.jobs.base import BaseJob
from trainbed.experiment.sections.fields import Size
from trainbed.workloads import simple
from trainbed.workloads.program import Pattern, Program


class BulkJob(BaseJob):
    uses_gloo = False
    pattern = Pattern.STREAM
    most_ranks = 2
    may_share_hosts = False

    kind: Literal["bulk"]
    bytes: Size

    def programs(self) -> tuple[Program, ...]:
        return simple.bulk(self.bytes)
