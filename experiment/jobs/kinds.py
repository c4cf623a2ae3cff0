"""The entries of `jobs`, and the programs that they compile to."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from trainbed.core.errors import SettingError
from trainbed.core.units import format_share, format_size
from trainbed.experiment.jobs.allreduce import AllReduceJob
from trainbed.experiment.jobs.base import BaseJob, ComputingJob
from trainbed.experiment.jobs.collective import (
    AllGatherJob,
    AllToAllJob,
    BroadcastJob,
    ReduceScatterJob,
    with_usual_kind,
)
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.experiment.jobs.parameter_server import ParameterServerJob
from trainbed.experiment.jobs.pipeline.entry import PipelineJob
from trainbed.experiment.jobs.script import CommandJob, ReplayJob
from trainbed.experiment.sections.fields import AnySize, Load, Portion, Size, Time, key_error
from trainbed.topologies.network import Network
from trainbed.workloads import simple
from trainbed.workloads.background import LARGEST_FLOW, MOST_POINTS, Sizes, Traffic
from trainbed.workloads.cdf_file import read_cdf
from trainbed.workloads.program import Job, Program


class BulkJob(BaseJob):
    uses_gloo = False
    most_ranks = 2
    may_share_hosts = False

    kind: Literal["bulk"]
    bytes: Size

    def programs(self) -> tuple[Program, ...]:
        return simple.bulk(self.bytes)


class PingJob(BaseJob):
    uses_gloo = False
    most_ranks = 2
    may_share_hosts = False

    kind: Literal["ping"]
    bytes: Size = Field("1B")  # type: ignore[assignment]

    def programs(self) -> tuple[Program, ...]:
        return simple.ping(self.bytes)


class IncastJob(ComputingJob):
    uses_gloo = False
    most_ranks = 254  # a rank hands its sockets to its agent in one message, which holds 253

    kind: Literal["incast"]
    bytes: Size
    compute: Time = Field("0s")  # type: ignore[assignment]

    def programs(self) -> tuple[Program, ...]:
        return simple.incast(len(self.hosts), self.bytes, self.compute)


_Points = Annotated[list[tuple[AnySize, Portion]], Field(min_length=1, max_length=MOST_POINTS)]
_PointsOrFile = Annotated[
    Annotated[_Points, Tag("points")] | Annotated[str, Tag("file")],
    Discriminator(lambda value: "file" if isinstance(value, str) else "points"),
]


class BackgroundJob(BaseJob):
    uses_gloo = False
    most_ranks = 64  # pairs, each with its rules and samples, grow with its square
    may_share_hosts = False

    kind: Literal["background"]
    load: Load
    bytes: Size | None = None
    size_cdf: _PointsOrFile | None = None
    size_unit: Size | None = None

    @field_validator("size_cdf", mode="before")
    @classmethod
    def _pairs(cls, points: Any) -> Any:
        are_pairs = isinstance(points, list) and all(isinstance(point, list) and len(point) == 2 for point in points)
        if points is None or isinstance(points, str) or are_pairs:
            return points
        raise ValueError(
            "it is not a file or a list of [size, share] pairs. Write it as in [[10kB, 50%], [1MB, 100%]]."
        )

    @field_validator("size_cdf")
    @classmethod
    def _cumulative(cls, points: list[tuple[int, float]] | str | None) -> list[tuple[int, float]] | str | None:
        if not isinstance(points, list):
            return points
        meaning = "Each share is that of the flows no larger than its size"
        for before, after in pairwise(points):
            if after[0] < before[0] or after[1] < before[1]:
                point = f"[{format_size(after[0])}, {format_share(after[1])}]"
                raise ValueError(f"{point} is below the point before it. {meaning}: list both in rising order.")
        if points[-1][1] != 1:
            raise ValueError(f"it ends at {format_share(points[-1][1])}. {meaning}: end at 100%.")
        return points

    @model_validator(mode="after")
    def _open_loop(self) -> Self:
        if self.iterations:
            raise key_error("iterations", "background flows last until `duration`, or the other jobs end. Remove it.")
        if self.bytes and self.size_cdf:
            raise key_error("size_cdf", "`bytes` already gives the flows' size. Keep one of the two.")
        if not self.bytes and not self.size_cdf:
            raise ValueError("`bytes` is missing. Add it, as in 'bytes: 100kB', or a `size_cdf`.")
        if self.size_unit and not isinstance(self.size_cdf, str):
            raise key_error("size_unit", "it is for the sizes in a file that `size_cdf` names. Remove it.")
        return self

    def read_sizes(self, file: Path) -> None:
        """The points take the file's place, so that a saved experiment needs no file."""
        self.size_cdf, self.size_unit = read_cdf(file, self.size_unit), None

    def sizes(self) -> Sizes:
        """Call it once any file has been read."""
        assert not isinstance(self.size_cdf, str)
        return Sizes(((self.bytes, 1.0),) if self.bytes else tuple(self.size_cdf or ()))

    def programs(self) -> tuple[Program, ...]:
        return simple.all_to_all(len(self.hosts), round(self.sizes().mean))

    def compile(self, seed: int, network: Network) -> Job:
        if self.sizes().mean < 1 or self.sizes().largest > LARGEST_FLOW:
            raise SettingError(
                ("size_cdf",), "its sizes are out of range. Give a mean of at least 1B, and none over 1TB."
            )
        several = next((host for host in self.hosts if len(network.nics(host)) > 1), None)
        if several and not isinstance(self.load, int):
            problem = f"it is a share of a host's link, and {several} has several."
            raise SettingError(("load",), f"{problem} Give a rate, as in 'load: 1Gbit/s'.")
        capacities = (network.nic(host).settings.goodput for host in self.hosts)
        loads = tuple(self.load if isinstance(self.load, int) else self.load * capacity for capacity in capacities)
        return replace(super().compile(seed, network), traffic=Traffic(seed, self.sizes(), loads))


AnyJob = Annotated[
    AllReduceJob
    | PipelineJob
    | BulkJob
    | PingJob
    | IncastJob
    | BackgroundJob
    | AllGatherJob
    | ReduceScatterJob
    | AllToAllJob
    | BroadcastJob
    | ParameterServerJob
    | CommandJob
    | ReplayJob
    | GnnJob,
    Field(discriminator="kind"),
    BeforeValidator(with_usual_kind),
]
