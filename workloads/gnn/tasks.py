"""The tasks of a GNN job, and what they send each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple


class Role(StrEnum):
    STORE = "store"
    SAMPLER = "sampler"
    WORKER = "worker"
    SERVER = "server"


@dataclass(frozen=True)
class Tasks:
    """Each is a rank. They are numbered role by role, and the samplers worker by worker."""

    stores: int
    workers: int
    samplers_a_worker: int
    servers: int

    @property
    def samplers(self) -> int:
        return self.workers * self.samplers_a_worker

    @property
    def roles(self) -> tuple[Role, ...]:
        counts = self.stores, self.samplers, self.workers, self.servers
        return tuple(role for role, count in zip(Role, counts, strict=True) for _ in range(count))

    def ranks(self, role: Role) -> range:
        roles = self.roles
        return range(roles.index(role), roles.index(role) + roles.count(role))

    def number(self, rank: int) -> int:
        """Among those of its role."""
        return rank - self.ranks(self.roles[rank]).start

    def name(self, rank: int) -> str:
        return f"{self.roles[rank]} {self.number(rank)}"

    def samplers_of(self, worker: int) -> range:
        """From a worker's rank to its samplers'."""
        first = self.stores + self.number(worker) * self.samplers_a_worker
        return range(first, first + self.samplers_a_worker)


@dataclass(frozen=True)
class Sage:
    """A GraphSAGE with mean aggregation, and how its batches are drawn."""

    fanouts: tuple[int, ...]  # neighbours drawn for each node, hop by hop from the seeds. There is a layer for each
    hidden: int
    batch: int  # seed nodes an iteration for each worker, split evenly over its samplers

    def widths(self, features: int, classes: int) -> tuple[int, ...]:
        return features, *(self.hidden,) * (len(self.fanouts) - 1), classes

    def parameters(self, features: int, classes: int) -> int:
        """Each layer has a matrix for the node, one for its neighbours' mean, and a bias."""
        widths = self.widths(features, classes)
        return sum((2 * before + 1) * after for before, after in pairwise(widths))


class Batch(NamedTuple):
    """The size of what one sampler makes in one iteration."""

    from_stores: tuple[int, ...]  # bytes of each store's message, which is never empty
    to_worker: int  # bytes of features, edges and labels
    nodes: tuple[int, ...]  # distinct nodes within 0, 1, 2, ... hops of the seeds
    edges: tuple[int, ...]  # drawn at each hop


class Message(NamedTuple):
    source: int
    target: int
    label: str
    sizes: tuple[int, ...]  # by iteration, over and over

    @property
    def mean(self) -> int:
        return round(sum(self.sizes) / len(self.sizes))


@dataclass(frozen=True)
class GnnTraffic:
    """It follows from the graph, the tasks and the seed, and never from where the tasks are."""

    tasks: Tasks
    batches: tuple[tuple[Batch, ...], ...]  # by sampler, then by iteration
    features: int  # fp32 numbers a node
    classes: int
    parameters: int
    homes: tuple[int, ...]  # by worker: the store that has most of its seed nodes
    stored: tuple[int, ...]  # by store: bytes that it keeps

    def shard(self, server: int) -> range:
        """The parameters that the server of this number keeps."""
        return range(*(self.parameters * edge // self.tasks.servers for edge in (server, server + 1)))

    def messages(self) -> Iterator[Message]:
        """Of one iteration."""
        tasks = self.tasks
        for worker in tasks.ranks(Role.WORKER):
            for sampler in tasks.samplers_of(worker):
                batches = self.batches[tasks.number(sampler)]
                for store in tasks.ranks(Role.STORE):
                    yield Message(store, sampler, "features", tuple(batch.from_stores[store] for batch in batches))
                yield Message(sampler, worker, "batch", tuple(batch.to_worker for batch in batches))
            for number, server in enumerate(tasks.ranks(Role.SERVER)):
                size = (4 * len(self.shard(number)),)
                yield Message(worker, server, "gradients", size)
                yield Message(server, worker, "parameters", size)
