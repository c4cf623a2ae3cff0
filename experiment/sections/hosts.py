"""An entry of the top-level `hosts`: one host's link, and what it has for the tasks of `gnn` jobs."""

from typing import Annotated

from pydantic import Field

from trainbed.experiment.sections.fields import TIMES, AnySize
from trainbed.experiment.sections.models import GpuSection
from trainbed.experiment.sections.topology import LinkSection

RESOURCE_KEYS = ("cpus", "gpus", "gpu", "memory", "cpu_speed")


class HostSection(LinkSection):
    cpus: Annotated[int, Field(ge=0, le=4096)] | None = None
    gpus: Annotated[int, Field(ge=0, le=256)] | None = None
    gpu: GpuSection | None = None
    memory: AnySize | None = None
    cpu_speed: Annotated[float, Field(ge=0.001, le=1000, allow_inf_nan=False), TIMES] | None = None
