"""The programs of a GNN job's tasks."""

from collections.abc import Iterable, Sequence

from trainbed.workloads.gnn.tasks import GnnTraffic, Message, Role
from trainbed.workloads.program import Kind, Program, Step

_COMPUTE_LABELS = {Role.STORE: "gather", Role.SAMPLER: "sample", Role.WORKER: "train", Role.SERVER: "update"}


def gnn_programs(traffic: GnnTraffic, durations: Sequence[int]) -> tuple[Program, ...]:
    """Each task computes once its inputs are there, and sends the result. A worker then waits for new parameters.

    Every receive is posted an iteration ahead, so stores and samplers work on later batches while workers train.
    """
    roles = traffic.tasks.roles
    incoming: list[list[Message]] = [[] for _ in roles]
    outgoing: list[list[Message]] = [[] for _ in roles]
    for message in traffic.messages():
        outgoing[message.source].append(message)
        incoming[message.target].append(message)
    return tuple(_program(*parts) for parts in zip(roles, durations, incoming, outgoing, strict=True))


def _program(role: Role, duration: int, incoming: Sequence[Message], outgoing: Iterable[Message]) -> Program:
    inputs = tuple(index for index, message in enumerate(incoming) if message.label != "parameters")
    return (
        *(_transfer(Kind.RECEIVE, message, message.source)._replace(ahead=True) for message in incoming),
        Step(Kind.COMPUTE, _COMPUTE_LABELS[role], inputs, duration),
        *(_transfer(Kind.SEND, message, message.target) for message in outgoing),
    )


def _transfer(kind: Kind, message: Message, peer: int) -> Step:
    sizes = message.sizes if len(set(message.sizes)) > 1 else ()
    return Step(kind, message.label, bytes=message.mean, peer=peer, sizes=sizes)
