"""Jobs of kind `reduce-scatter`: each rank ends with its share of a tensor's sum."""

from typing import Literal

from trainbed.experiment.jobs.common.collective import CollectiveJob


class ReduceScatterJob(CollectiveJob):
    spellings = ("reducescatter", "reduce_scatter")

    kind: Literal["reduce-scatter"]
