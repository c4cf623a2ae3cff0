"""What every entry of `jobs` has."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainbed.core.spelling import is_plain_line
from trainbed.experiment.sections.fields import TIMES, NodeName, Portion, Section, Share, Time, key_error
from trainbed.topologies.network import Network
from trainbed.workloads.placement import Policy
from trainbed.workloads.program import Job, Program
from trainbed.workloads.variation import Straggler, Variation

MAX_JOBS = 1000
LONGEST_NAME = 100
MOST_RANKS_A_HOST = 64


class BaseJob(Section):
    uses_gloo: ClassVar[bool] = True
    most_ranks: ClassVar[int | None] = None
    may_share_hosts: ClassVar[bool] = True  # among its own ranks

    name: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    kind: str
    hosts: Annotated[list[NodeName], Field(min_length=1)] = Field([], validate_default=False)
    ranks: Annotated[int, Field(ge=2)] | None = None
    ranks_per_host: Annotated[int, Field(ge=1, le=MOST_RANKS_A_HOST)] | None = None
    placement: Policy | None = None
    count: Annotated[int, Field(ge=1, le=MAX_JOBS)] | None = None
    gap: Time | None = None
    arrivals: Literal["fixed", "poisson"] | None = None
    iterations: Annotated[int, Field(ge=1, le=10**7)] | None = None
    start: Time = Field("0s")  # type: ignore[assignment]
    priority: Annotated[int, Field(ge=0, le=7)] = 0
    cc: str | None = None

    @field_validator("name")
    @classmethod
    def _printable(cls, name: str) -> str:
        if not is_plain_line(name):
            raise ValueError(f"{name!r} has a control character. Use printable text on one line.")
        return name

    @model_validator(mode="after")
    def _placed_one_way(self) -> Self:
        if not self.hosts and not self.ranks:
            raise ValueError("`hosts` is missing. Add it, as in 'hosts: [h0, h2]', or have 'ranks: 2' placed for you.")
        if self.hosts and (self.ranks or self.placement):
            key = "ranks" if self.ranks else "placement"
            raise key_error(key, "`hosts` already places this job. Keep either `hosts`, or `ranks` and `placement`.")
        self._check_sharing()
        if self.most_ranks and self.size > self.most_ranks:
            problem = f"{self.size} is too many for a job of kind {self.kind}. Give at most {self.most_ranks}."
            raise key_error("ranks" if self.ranks else "hosts", problem)
        return self

    def _check_sharing(self) -> None:
        each = self.ranks_per_host or 1
        twice = next((host for host, count in Counter(self.hosts).items() if count > 1), None)
        if not self.may_share_hosts:
            reason = f"A job of kind {self.kind} is traffic between hosts"
            if each > 1:
                raise key_error("ranks_per_host", f"{each} ranks would share a host. {reason}: remove it.")
            if twice:
                raise key_error("hosts", f"'{twice}' is listed twice. {reason}: list each once.")
        if self.size < 2:
            remedy = "Give at least 2 hosts" + ", or add 'ranks_per_host: 2'" * self.may_share_hosts
            raise key_error("hosts", f"that is only one rank. {remedy}.")
        if spare := (self.ranks or 0) % each:
            problem = f"{self.ranks} ranks do not fill hosts of {each}. `ranks` counts all of them"
            raise key_error("ranks", f"{problem}: use {self.size + each - spare}, or list each rank's host in `hosts`.")

    @model_validator(mode="after")
    def _arrivals_of_copies(self) -> Self:
        if not self.count and (self.gap is not None or self.arrivals):
            key = "arrivals" if self.gap is None else "gap"
            raise key_error(key, "it spaces out the copies of a job. Add `count`, as in 'count: 4', or remove it.")
        if self.arrivals and self.gap is None:
            raise key_error("arrivals", "`gap` is missing. Add the mean time between copies, as in 'gap: 10ms'.")
        return self

    @property
    def size(self) -> int:
        return self.ranks or len(self.hosts) * (self.ranks_per_host or 1)

    def programs(self) -> tuple[Program, ...]:
        raise NotImplementedError

    def compile(self, seed: int, network: Network) -> Job:
        """Call it once the entry is expanded, and has its hosts."""
        return self.compiled(self.programs(), seed)

    def compiled(self, programs: tuple[Program, ...], seed: int) -> Job:
        placed = self.name, self.kind, tuple(self.hosts), programs
        return Job(*placed, self.iterations, self.start, self.priority, self.uses_gloo)


class StragglerSection(Section):
    rank: Annotated[int, Field(ge=0)] | None = Field(None, description="the rank that is slow\nDefault: any")
    slowdown: Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False, description="of compute"), TIMES]
    chance: Portion | None = Field(None, description="the share of iterations that are slow\nDefault: 100%")


class ComputingJob(BaseJob):
    jitter: Share = Field("0%", description="either side of each compute step")  # type: ignore[assignment]
    stragglers: Annotated[list[StragglerSection], Field(max_length=100)] | None = Field(None, description="slow ranks")

    @field_validator("stragglers", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    def compiled(self, programs: tuple[Program, ...], seed: int) -> Job:
        stragglers = (Straggler(s.slowdown, s.rank, 1 if s.chance is None else s.chance) for s in self.stragglers or ())
        return replace(super().compiled(programs, seed), variation=Variation(seed, self.jitter, tuple(stragglers)))
