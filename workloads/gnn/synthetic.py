"""Seeded graphs with communities and a skewed degree, whose labels can be learnt."""

import numpy as np

from trainbed.workloads.gnn.dataset import seeded
from trainbed.workloads.gnn.graph import Graph, check_size, class_features, undirected

_TAIL = 2.0  # of the Pareto law of expected degrees: as in preferential attachment


def synthetic_graph(
    *, nodes: int, degree: int, communities: int, mixing: float, features: int, classes: int, seed: int
) -> Graph:
    """A degree-corrected block model. The share `mixing` of the edges end anywhere, and the rest in their community."""
    check_size(nodes, nodes * degree // 2, features)
    random = seeded("synthetic", seed)
    community = np.arange(nodes) * communities // nodes
    weights = np.minimum(1 + random.pareto(_TAIL, nodes), np.sqrt(nodes))
    # Each node has a stretch of a line, as long as its weight, so a uniform point picks a node by weight.
    line = np.concatenate([[0], np.cumsum(weights)])
    borders = line[np.searchsorted(community, np.arange(communities + 1))]
    sources = np.repeat(np.arange(nodes), random.multinomial(nodes * degree // 2, weights / weights.sum()))
    points = random.uniform(borders[community[sources]], borders[community[sources] + 1])
    strays = random.random(len(sources)) < mixing
    points[strays] = random.uniform(0, line[-1], np.count_nonzero(strays))
    drawn = undirected(nodes, sources, np.searchsorted(line[1:-1], points, side="right"))
    labels = community % classes
    graph = Graph(drawn.indptr, drawn.indices, class_features(labels, classes, features, seed), labels, classes)
    return graph.noting(
        f"The graph is synthetic, and so are its features and labels: {nodes:,} nodes and {graph.edges:,} edges.",
        generated=["edges", "features", "labels"],
    )
