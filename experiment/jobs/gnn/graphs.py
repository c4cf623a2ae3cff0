"""Makes, partitions and samples the graph that a `graph` key names."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from trainbed.core.errors import InputError
from trainbed.core.progress import Progress
from trainbed.experiment.jobs.gnn.graph_key import USUAL_CLASSES, USUAL_FEATURES, USUAL_TRAIN_SHARE, GraphSection
from trainbed.workloads.gnn.catalogue import PROFILES
from trainbed.workloads.gnn.dataset import Dataset
from trainbed.workloads.gnn.files import read_graph
from trainbed.workloads.gnn.graph import Graph, with_features_and_labels, with_split
from trainbed.workloads.gnn.measuring import Measured, measure
from trainbed.workloads.gnn.partition import cut_edges, partition
from trainbed.workloads.gnn.profiles import expect
from trainbed.workloads.gnn.synthetic import synthetic_graph
from trainbed.workloads.gnn.tasks import Sage, Tasks

_T = TypeVar("_T")


class Recent(Generic[_T]):
    """A comparison compiles one job many times. Unlike with `lru_cache`, a key need not be all that makes a value."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: dict[Hashable, _T] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        self._values[key] = found = self._values.pop(key) if key in self._values else make()
        if len(self._values) > self._most:
            del self._values[next(iter(self._values))]
        return found


_KEPT = 4  # graphs are large
_graphs: Recent[Graph] = Recent(_KEPT)
_datasets: Recent[tuple[Dataset, dict[str, object]]] = Recent(_KEPT)
_measurements: Recent[Measured] = Recent(_KEPT)


def measure_graph(
    section: GraphSection, tasks: Tasks, sage: Sage, seed: int, batches: int, progress: Progress
) -> Measured:
    """`seed` picks the batches only."""
    if section.profile:
        return expect(PROFILES[section.profile], section.locality, tasks, sage)
    key = _identity(section), tasks, sage, seed, batches
    return _measurements.get(key, lambda: _measure(section, tasks, sage, seed, batches, progress))


def _identity(section: GraphSection) -> Hashable:
    return section.fingerprint(), *section.model_dump(exclude={"path"}).values()


def _measure(section: GraphSection, tasks: Tasks, sage: Sage, seed: int, batches: int, progress: Progress) -> Measured:
    progress("Reading the graph" if section.path else "Making the graph", None)
    graph = _graphs.get(_identity(section), lambda: _from_file(section) if section.path else _synthetic(section))
    progress("Partitioning the graph", None)
    key = _identity(section), tasks.stores
    dataset, details = _datasets.get(key, lambda: _partitioned(graph, tasks.stores, section.seed or 0))
    measured = measure(dataset, tasks, sage, seed, batches, progress)
    return measured._replace(notes=graph.notes + measured.notes, details=details | measured.details)


def _from_file(section: GraphSection) -> Graph:
    path = Path(section.path or "")
    graph = read_graph(path)
    seed = section.seed or 0
    for key, own, what in (
        ("features", graph.features, "features"),
        ("classes", graph.labels, "labels"),
        ("train_share", graph.split, "a split"),
    ):
        if own is not None and getattr(section, key):
            raise InputError(f"{path} has {what} of its own, and `{key}` is for a graph without. Remove `{key}`.")
    graph = with_features_and_labels(graph, section.features or USUAL_FEATURES, section.classes or USUAL_CLASSES, seed)
    graph = with_split(graph, section.train_share or USUAL_TRAIN_SHARE, seed)
    return graph.noting(source="file", fingerprint=f"sha256:{section.fingerprint()}")


def _synthetic(section: GraphSection) -> Graph:
    shape = {key: getattr(section, key) for key in ("nodes", "degree", "mixing", "features", "classes", "seed")}
    graph = synthetic_graph(communities=section.communities or shape["classes"], **shape)
    digest = hashlib.sha256(graph.indptr.tobytes() + graph.indices.tobytes()).hexdigest()
    split = with_split(graph, section.train_share or USUAL_TRAIN_SHARE, shape["seed"]).split
    return replace(graph, split=split).noting(source="synthetic", split="generated", fingerprint=f"sha256:{digest}")


def _partitioned(graph: Graph, stores: int, seed: int) -> tuple[Dataset, dict[str, object]]:
    assert graph.features is not None and graph.labels is not None and graph.split
    part, (train, test) = partition(graph, stores, seed), graph.split
    details = graph.details | {
        "nodes": graph.nodes,
        "edges": graph.edges,
        "features": graph.features.shape[1],
        "classes": graph.classes,
        "train_nodes": len(train),
        "test_nodes": len(test),
        "nodes_by_store": np.bincount(part, minlength=stores).tolist(),
        "cut_edges": cut_edges(graph.indptr, graph.indices, part),
    }
    return Dataset(graph.indptr, graph.indices, graph.features, graph.labels, graph.classes, train, test, part), details
