"""The planners of GNN jobs as schemes, so that they can be compared: each is DCTCP, and sets the jobs' `planner`."""

from typing import ClassVar, Literal

from trainbed.controller.schemes.baselines import Marking


class Planning(Marking):
    class Parameters(Marking.Parameters):
        rates: Literal["tcp", "dgtp", "coflow", "lrtf"] | None = None  # in place of the planner's rule

    planner: ClassVar[Literal["dgtp", "distdgl", "random", "coflow", "lrtf"]]


class Dgtp(Planning):
    planner = "dgtp"


class DistDgl(Planning):
    planner = "distdgl"


class Random(Planning):
    planner = "random"


class Coflow(Planning):
    planner = "coflow"


class Lrtf(Planning):
    planner = "lrtf"
