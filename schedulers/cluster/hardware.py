"""The GPUs that a simulation has, and which of them are free."""

from dataclasses import dataclass

USUAL_GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Pool:
    """The GPUs of one type in one cluster. They are numbered from 0, node by node."""

    cluster: str
    gpu_type: str
    gpus: int
    gpus_per_node: int = USUAL_GPUS_PER_NODE

    def node(self, gpu: int) -> int:
        return gpu // self.gpus_per_node


class FreeGpus:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._nodes: list[set[int]] = [set() for _ in range(pool.node(pool.gpus - 1) + 1)]
        # Nodes by how many free GPUs they have, so that packing does not look at every node.
        self._having: list[set[int]] = [set() for _ in range(min(pool.gpus_per_node, pool.gpus) + 1)]
        self.count = 0
        for gpu in range(pool.gpus):
            self.flip(gpu)

    def flip(self, gpu: int) -> None:
        """Take a free GPU, or give back a taken one."""
        node = self._pool.node(gpu)
        free = self._nodes[node]
        self._having[len(free)].discard(node)
        self.count += -1 if gpu in free else 1
        free ^= {gpu}
        self._having[len(free)].add(node)

    def all(self) -> list[int]:
        return [gpu for free in self._nodes for gpu in sorted(free)]

    def packed(self, count: int) -> list[int]:
        """On as few nodes as can be, ending on the fullest node that has room."""
        chosen: list[int] = []
        used: set[int] = set()
        while len(chosen) < count:
            missing = count - len(chosen)
            # A node that can take all the rest, or else the emptiest.
            sizes = *range(missing, len(self._having)), *range(len(self._having) - 1, 0, -1)
            candidates = (self._having[size] - used for size in sizes)
            node = min(next(filter(None, candidates)))
            used.add(node)
            chosen += sorted(self._nodes[node])[:missing]
        return chosen
