"""Divides a graph among its stores."""

import numpy as np

from trainbed.core.errors import InputError, MachineError
from trainbed.workloads.gnn.dataset import Ids
from trainbed.workloads.gnn.graph import Graph


def partition(graph: Graph, stores: int, seed: int) -> Ids:
    """Each node's store. METIS cuts few edges, and keeps the numbers of nodes even."""
    if stores > graph.nodes:
        raise InputError(f"its {graph.nodes} nodes cannot fill {stores} stores. Use fewer `stores`, or a larger graph.")
    if stores == 1:
        return np.zeros(graph.nodes, np.int32)
    try:
        import pymetis
    except ImportError:
        raise MachineError(
            "dividing a graph among stores needs METIS, and pymetis is not installed. Run `pip install pymetis`, which "
            "on arm64 needs a C++ compiler. A profile such as `graph: reddit`, or `stores: 1`, works without it."
        ) from None
    index = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(index), graph.indices.astype(index))
    # Recursive bisection, since the k-way method leaves stores of a small graph empty.
    _, part = pymetis.part_graph(stores, adjacency, recursive=True, options=pymetis.Options(seed=seed))
    return np.asarray(part, np.int32)


def cut_edges(indptr: Ids, indices: Ids, part: Ids) -> int:
    return int(np.count_nonzero(np.repeat(part, np.diff(indptr)) != part[indices])) // 2
