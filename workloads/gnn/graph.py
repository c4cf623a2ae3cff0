"""A graph as a file or a generator gives it, and what is made up where it lacks something."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trainbed.core.errors import InputError
from trainbed.core.wording import counted
from trainbed.workloads.gnn.catalogue import MOST_EDGES, MOST_FEATURE_VALUES, MOST_NODES
from trainbed.workloads.gnn.dataset import Ids, distinct, seeded

USE_A_PROFILE = "Use a part of the graph, or a size-only profile such as ogbn-products."

_SIGNAL = 2.0  # the length of a class's mean, in standard deviations of the noise: one node alone tells little


@dataclass(frozen=True, eq=False)
class Graph:
    """Undirected, as CSR, without self-loops or repeats."""

    indptr: Ids
    indices: Ids
    features: NDArray[np.float32] | None = None
    labels: NDArray[np.int64] | None = None  # -1 for none
    classes: int = 0
    split: tuple[Ids, Ids] | None = None  # training nodes, and test nodes
    notes: tuple[str, ...] = ()
    details: dict[str, object] = field(default_factory=dict)

    @property
    def nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def edges(self) -> int:
        return len(self.indices) // 2

    def noting(self, *notes: str, **details: object) -> Self:
        return replace(self, notes=self.notes + notes, details=self.details | details)


def check_size(nodes: int, edges: int = 0, width: int = 0) -> None:
    for amount, most, what in (
        (nodes, MOST_NODES, "nodes"),
        (edges, MOST_EDGES, "edges"),
        (nodes * width, MOST_FEATURE_VALUES, f"feature values ({width:,} a node)"),
    ):
        if amount > most:
            raise InputError(f"it has {amount:,} {what}, and the limit is {most:,}. {USE_A_PROFILE}")


def undirected(nodes: int, sources: Ids, targets: Ids) -> Graph:
    """It notes what had to change. The ids are below `nodes`."""
    check_size(nodes, len(sources))
    kept = sources != targets
    sources, targets = sources[kept].astype(np.int64), targets[kept].astype(np.int64)
    if not len(sources):
        raise InputError("it has no edge between two different nodes. Check that it is the right file.")
    arcs = distinct(sources * nodes + targets)
    loops, repeats = len(kept) - len(sources), len(sources) - len(arcs)
    del sources, targets
    both_ways = distinct(np.concatenate([arcs, arcs % nodes * nodes + arcs // nodes]))
    one_way = len(both_ways) - len(arcs)
    graph = Graph(np.searchsorted(both_ways, np.arange(nodes + 1) * nodes), (both_ways % nodes).astype(np.int32))
    changes = [f"made undirected ({counted(one_way, 'edge')} ran one way only)"] if one_way else []
    counts = {"self-loop": loops, "repeated edge": repeats}
    if dropped := [counted(count, noun) for noun, count in counts.items() if count]:
        changes.append(f"cleared of {' and '.join(dropped)}")
    notes = [f"The graph was {' and '.join(changes)}."] if changes else []
    return graph.noting(*notes, one_way_edges=one_way, self_loops_dropped=loops, repeats_dropped=repeats)


def class_features(labels: NDArray[np.int64], classes: int, width: int, seed: int) -> NDArray[np.float32]:
    """Noise around a mean for each class."""
    means = seeded("means", seed).standard_normal((classes, width), np.float32)
    means *= _SIGNAL / np.linalg.norm(means, axis=1, keepdims=True)
    features = _noise(len(labels), width, seed)
    rows = 1 + 2**20 // width
    for first in range(0, len(labels), rows):  # in chunks, to spare a second copy
        features[first : first + rows] += means[labels[first : first + rows]]
    return features


def with_features_and_labels(graph: Graph, width: int, classes: int, seed: int) -> Graph:
    """Generates those that it lacks. Generated features never give away real labels."""
    features, labels = graph.features, graph.labels
    generated = {}  # each with its size, in words
    if features is None:
        generated["features"] = f"{counted(width, 'feature')} a node"
    if labels is None:
        generated["labels"] = f"{classes:,} classes"
        labels = seeded("labels", seed).integers(classes, size=graph.nodes)
        features = class_features(labels, classes, width, seed) if features is None else features
    elif features is None:
        features = _noise(graph.nodes, width, seed)
    graph = replace(graph, features=features, labels=labels, classes=graph.classes or classes)
    if generated:
        note = f"The graph has no {' or '.join(generated)}, so they were generated ({', '.join(generated.values())})."
        graph = graph.noting(f"{note} An accuracy on them says nothing about the real data.")
    return graph.noting(generated=list(generated))


def with_split(graph: Graph, train_share: float, seed: int) -> Graph:
    if graph.split:
        return graph.noting(split="file")
    assert graph.labels is not None
    labelled = seeded("split", seed).permutation(np.flatnonzero(graph.labels >= 0))
    cut = min(max(1, round(train_share * len(labelled))), len(labelled) - 1)
    train, test = np.sort(labelled[:cut]), np.sort(labelled[cut:])
    note = f"The graph has no split, so a seeded one was made: {len(train):,} nodes to train on, {len(test):,} to test."
    return replace(graph, split=(train, test)).noting(note, split="generated")


def _noise(nodes: int, width: int, seed: int) -> NDArray[np.float32]:
    check_size(nodes, width=width)
    return seeded("features", seed).standard_normal((nodes, width), np.float32)
