"""A partitioned graph with its features and labels, and the batches that are drawn from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainbed.core.seeds import stable_hash
from trainbed.workloads.gnn.tasks import Sage, Tasks

Ids = NDArray[np.integer[Any]]


class Sample(NamedTuple):
    nodes: Ids  # distinct: the seeds first, then those new at each hop
    counts: tuple[int, ...]  # how many are within 0, 1, ... hops
    edges: tuple[NDArray[np.int32], ...]  # by hop, of shape (2, n): where in `nodes` a node and a drawn neighbour are


@dataclass(frozen=True, eq=False)
class Dataset:
    indptr: Ids  # with `indices`, the undirected graph as CSR
    indices: Ids
    features: NDArray[np.float32]  # a row a node
    labels: NDArray[np.int64]  # -1 for a node without one, which is in neither `train` nor `test`
    classes: int
    train: Ids
    test: Ids
    part: Ids  # each node's store

    @cached_property
    def _train_by_store(self) -> Ids:
        return self.train[np.argsort(self.part[self.train], kind="stable")]

    def share(self, tasks: Tasks, worker: int) -> Ids:
        """The training nodes of the worker of this number: one of equal runs, so most are in one store or a few."""
        first, end = (len(self.train) * edge // tasks.workers for edge in (worker, worker + 1))
        return self._train_by_store[first:end]

    def seeds(self, tasks: Tasks, sage: Sage, seed: int, sampler: int, iteration: int) -> Ids:
        """Each epoch shuffles the worker's share, and leaves out the few nodes that would not fill a batch."""
        worker, turn = divmod(sampler, tasks.samplers_a_worker)
        share, size = self.share(tasks, worker), batch_size(len(self.train), tasks, sage)
        epoch, step = divmod(iteration, len(share) // size)
        batch = seeded("epoch", seed, worker, epoch).permutation(share)[step * size : (step + 1) * size]
        return batch[turn :: tasks.samplers_a_worker]

    def sample(self, tasks: Tasks, sage: Sage, seed: int, sampler: int, iteration: int) -> Sample:
        """At each hop, every node reached so far draws its neighbours afresh."""
        nodes = self.seeds(tasks, sage, seed, sampler, iteration)
        random = seeded("neighbours", seed, sampler, iteration)
        position = np.full(len(self.part), -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        counts, edges = [len(nodes)], []
        for fanout in sage.fanouts:
            starts = self.indptr[nodes]
            sources, offsets = _draw(self.indptr[nodes + 1] - starts, fanout, random)
            neighbours = self.indices[starts[sources] + offsets]
            new = distinct(neighbours[position[neighbours] < 0])
            position[new] = np.arange(len(nodes), len(nodes) + len(new))
            nodes = np.concatenate([nodes, new])
            counts.append(len(nodes))
            edges.append(np.stack([sources, position[neighbours]], dtype=np.int32))
        return Sample(nodes, tuple(counts), tuple(edges))


def batch_size(training_nodes: int, tasks: Tasks, sage: Sage) -> int:
    """No more than the smallest share, and the same for every worker, so that their gradients weigh the same."""
    return min(sage.batch, training_nodes // tasks.workers)


def seeded(*parts: str | int) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*map(str, parts)))


def distinct(values: Ids) -> Ids:
    """Sorted. On large arrays np.unique hashes, which takes many times as long."""
    values = np.sort(values)
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def _draw(degrees: Ids, fanout: int, random: np.random.Generator) -> tuple[Ids, Ids]:
    """Up to `fanout` different offsets below each degree, and beside each the index of its degree."""
    taken = np.minimum(degrees, fanout)
    sources = np.repeat(np.arange(len(degrees)), taken)
    firsts = np.cumsum(taken) - taken
    offsets = np.arange(len(sources)) - firsts[sources]
    over_fanout = np.flatnonzero(degrees > fanout)
    if over_fanout.size:
        # Floyd's algorithm, for all of them at once: its cost does not grow with the degree.
        chosen, spare = np.empty((fanout, len(over_fanout)), np.int32), degrees[over_fanout] - fanout
        for turn in range(fanout):
            tried = random.integers(spare + turn + 1, dtype=np.int32)
            chosen[turn] = np.where((chosen[:turn] == tried).any(axis=0), spare + turn, tried)
        offsets[firsts[over_fanout] + np.arange(fanout)[:, None]] = chosen
    return sources, offsets
