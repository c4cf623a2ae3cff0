"""Programs of the jobs that need no schedule."""

from trainbed.workloads.program import Kind, Program, Step


def allreduce(ranks: int, size: int, compute: int) -> tuple[Program, ...]:
    return ((Step(Kind.COMPUTE, duration=compute), Step(Kind.ALLREDUCE, bytes=size)),) * ranks


def bulk(size: int) -> tuple[Program, ...]:
    """One stream from rank 0 to rank 1. The sender runs ahead, so the stream never pauses between iterations."""
    return (Step(Kind.SEND, bytes=size, peer=1),), (Step(Kind.RECEIVE, bytes=size, peer=0),)


def ping(size: int) -> tuple[Program, ...]:
    """A message from rank 0 and its echo: an iteration is a round trip."""
    return (
        (Step(Kind.SEND, bytes=size, peer=1), Step(Kind.RECEIVE, bytes=size, peer=1)),
        (Step(Kind.RECEIVE, bytes=size, peer=0), Step(Kind.SEND, needs=(0,), bytes=size, peer=0)),
    )
