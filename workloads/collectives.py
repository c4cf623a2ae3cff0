"""What gloo sends from whom to whom for a collective."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

Sends = Mapping[int, Mapping[int, int]]


@lru_cache(maxsize=4096)
def gloo_sends(kind: str, size: int, members: Sequence[int], root: int | None = None) -> Sends:
    """Payload by source and then target, as ranks of the job. `size` is the whole tensor's. Every member is a source."""
    count = len(members)
    first = 0 if root is None else members.index(root)
    sends: dict[int, dict[int, int]] = {rank: {} for rank in members}
    if count == 1:
        return sends
    for place, rank in enumerate(members):
        if kind in ("allreduce", "reduce-scatter"):
            sends[rank][members[place - 1]] = 2 * size * (count - 1) // count
        elif kind == "allgather":
            sends[rank][members[(place + 1) % count]] = size * (count - 1) // count
        elif kind == "alltoall":
            sends[rank] = {peer: size // count for peer in members if peer != rank}
        elif kind == "broadcast":
            behind = (place - first) % count
            strides = (1 << bit for bit in range(behind.bit_length(), count.bit_length()))
            sends[rank] = {members[(place + stride) % count]: size for stride in strides if behind + stride < count}
    return sends
