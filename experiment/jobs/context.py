"""What a kind of job is told about its experiment, and what it answers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainbed.core.documents import Document
from trainbed.core.errors import KeyPath
from trainbed.core.findings import Finding
from trainbed.core.progress import Progress
from trainbed.core.scheme import Scheme
from trainbed.experiment.outcomes import FlowTally
from trainbed.experiment.sections.topology import HostSection
from trainbed.model.plan import Plan
from trainbed.schedulers.gnn.problem import Resources
from trainbed.topologies.network import Network

# From the names that a user wrote for hosts, and the key that they stand under, to hN.
HostNames = Callable[[Sequence[str], KeyPath], list[str]]
# From a path that a user wrote, and the key that it stands under, to the file.
Locate = Callable[[str, KeyPath], Path]


@dataclass(frozen=True)
class Context:
    """The experiment, as its jobs see it while they are compiled."""

    document: Document
    seed: int
    network: Network
    hosts: Mapping[str, HostSection]
    scheme: type[Scheme]
    scheme_parameters: Mapping[str, Any]
    progress: Progress
    free: dict[str, Resources] = field(default_factory=dict)  # what earlier jobs have left of the hosts that they use


class Cost(NamedTuple):
    """Roughly what compiling a job takes, so that too large an experiment is refused at once."""

    steps: int  # of one iteration, over all ranks
    pairs: int  # of ranks that exchange data, with each direction counted
    searches: int = 0  # for a placement

    @classmethod
    def of_all_pairs(cls, ranks: int) -> "Cost":
        """Each rank sends to every other."""
        pairs = ranks * (ranks - 1)
        return cls(steps=2 * pairs, pairs=pairs)


@dataclass(frozen=True)
class Run:
    """A run on packets, as far as it has got."""

    plan: Plan
    folder: Path
    flows: Mapping[str, FlowTally]  # by job
    ended_scripts: Collection[str]
    is_over: bool  # nothing writes to the folder any more
    is_complete: bool  # it reached its end


class SummaryPart(NamedTuple):
    keys: Mapping[str, Any] = {}  # for the job's entry in summary.json
    findings: Sequence[Finding] = ()
