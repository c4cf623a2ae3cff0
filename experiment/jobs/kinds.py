"""The list of the kinds of job."""

from typing import TYPE_CHECKING, Annotated, Any, Union, get_args

from pydantic import BeforeValidator, Field

from trainbed.experiment.jobs.allgather import AllGatherJob
from trainbed.experiment.jobs.allreduce import AllReduceJob
from trainbed.experiment.jobs.alltoall import AllToAllJob
from trainbed.experiment.jobs.background import BackgroundJob
from trainbed.experiment.jobs.base import BaseJob
from trainbed.experiment.jobs.broadcast import BroadcastJob
from trainbed.experiment.jobs.bulk import BulkJob
from trainbed.experiment.jobs.command import CommandJob
from trainbed.experiment.jobs.gnn.entry import GnnJob
from trainbed.experiment.jobs.incast import IncastJob
from trainbed.experiment.jobs.parameter_server import ParameterServerJob
from trainbed.experiment.jobs.ping import PingJob
from trainbed.experiment.jobs.pipeline.entry import PipelineJob
from trainbed.experiment.jobs.reduce_scatter import ReduceScatterJob
from trainbed.experiment.jobs.replay import ReplayJob
from trainbed.workloads.program import Job

KINDS: tuple[type[BaseJob], ...] = (
    AllReduceJob,
    PipelineJob,
    BulkJob,
    PingJob,
    IncastJob,
    BackgroundJob,
    AllGatherJob,
    ReduceScatterJob,
    AllToAllJob,
    BroadcastJob,
    ParameterServerJob,
    CommandJob,
    ReplayJob,
    GnnJob,
)

BY_NAME = {get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in KINDS}
_USUAL_NAMES = {spelling: name for name, kind in BY_NAME.items() for spelling in (name, *kind.spellings)}


def kind_of(job: Job) -> type[BaseJob]:
    return BY_NAME[job.kind]


def _with_usual_kind(entry: Any) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get("kind"), str):
        return entry
    written = entry["kind"].lower()
    return entry | {"kind": _USUAL_NAMES.get(written.replace(" ", "-"), written)}


if TYPE_CHECKING:
    AnyJob = BaseJob
else:
    AnyJob = Annotated[Union[*KINDS], Field(discriminator="kind"), BeforeValidator(_with_usual_kind)]
