"""Jobs of kind `alltoall`: each rank sends a share of its tensor to every other."""

from typing import Literal

from trainbed.experiment.jobs.common.collective import CollectiveJob
from trainbed.experiment.jobs.context import Cost


class AllToAllJob(CollectiveJob):
    spellings = ("all-to-all", "all_to_all", "all2all")
    most_ranks = 128  # connections grow with its square

    kind: Literal["alltoall"]

    def cost(self) -> Cost:
        return Cost.of_all_pairs(self.size)
