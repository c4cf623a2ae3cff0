"""The bytes that stores and samplers send. Sizes follow from this layout, so size-only and real runs send the same.

A store's message:   rows, width | its rows of the sample, in the sample's order
A sampler's message: hops, width, nodes within each hop, edges at each hop | features | edges | the seeds' labels
Every number has 4 bytes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainbed.core.errors import RunError
from trainbed.workloads.gnn.dataset import Dataset, Sample

Bytes = NDArray[np.uint8]

_WORD = 4
_HEADER_WORDS = 2


class Unpacked(NamedTuple):
    features: NDArray[np.float32]
    counts: tuple[int, ...]
    edges: tuple[NDArray[np.int32], ...]
    labels: NDArray[np.int64]


def features_bytes(rows: int, width: int) -> int:
    return _WORD * (_HEADER_WORDS + rows * width)


def batch_bytes(counts: Sequence[int], edges: Sequence[int], width: int) -> int:
    return _WORD * (_HEADER_WORDS + len(counts) + len(edges) + counts[-1] * width + 2 * sum(edges) + counts[0])


def pack_features(dataset: Dataset, sample: Sample, store: int) -> Bytes:
    rows = dataset.features[sample.nodes[dataset.part[sample.nodes] == store]]
    return _joined(np.array(rows.shape, np.int32), rows)


def pack_batch(dataset: Dataset, sample: Sample, from_stores: Sequence[Bytes]) -> Bytes:
    """Its features come from the stores' messages alone."""
    width, owners = dataset.features.shape[1], dataset.part[sample.nodes]
    if owners.max() >= len(from_stores):
        raise RunError(f"a batch needs features from store {owners.max()}, which sent none")
    features = np.empty((len(owners), width), np.float32)
    for store, message in enumerate(from_stores):
        rows = np.flatnonzero(owners == store)
        header, body = np.split(message, [_WORD * _HEADER_WORDS])
        if len(message) != features_bytes(len(rows), width) or header.view(np.int32).tolist() != [len(rows), width]:
            raise RunError(f"store {store} was to send {len(rows)} rows of {width} features, but sent something else")
        features[rows] = body.view(np.float32).reshape(-1, width)
    sizes = [len(sample.edges), width, *sample.counts, *(edges.shape[1] for edges in sample.edges)]
    labels = dataset.labels[sample.nodes[: sample.counts[0]]]
    return _joined(np.array(sizes, np.int32), features, *sample.edges, labels.astype(np.int32))


def unpack_batch(message: Bytes) -> Unpacked:
    """The features and edges are views of the message."""
    words = message.view(np.int32)
    hops, width = words[:_HEADER_WORDS].tolist()
    _, counts, drawn, body = np.split(words, np.cumsum([_HEADER_WORDS, hops + 1, hops]))
    if len(drawn) < 1 or len(message) != batch_bytes(counts.tolist(), drawn.tolist(), width):
        raise RunError(f"a batch of {len(message)} bytes is not as long as its header says")
    features, *edges, labels = np.split(body, np.cumsum([int(counts[-1]) * width, *(2 * drawn)]))
    return Unpacked(
        features.view(np.float32).reshape(-1, width),
        tuple(counts.tolist()),
        tuple(pairs.reshape(2, -1) for pairs in edges),
        labels.astype(np.int64),
    )


def _joined(*arrays: NDArray[Any]) -> Bytes:
    return np.concatenate([array.ravel().view(np.uint8) for array in arrays])
