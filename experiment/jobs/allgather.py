"""Jobs of kind `allgather`: every rank ends with every other's share of a tensor."""

from typing import Literal

from trainbed.experiment.jobs.common.collective import CollectiveJob


class AllGatherJob(CollectiveJob):
    spellings = ("all-gather", "all_gather")

    kind: Literal["allgather"]
