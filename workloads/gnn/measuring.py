"""The traffic between a job's tasks, measured by drawing the very batches that it will run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainbed.core.errors import InputError
from trainbed.core.progress import Progress
from trainbed.workloads.gnn.dataset import Dataset, batch_size
from trainbed.workloads.gnn.messages import batch_bytes, features_bytes
from trainbed.workloads.gnn.tasks import Batch, GnnTraffic, Sage, Tasks


class Measured(NamedTuple):
    traffic: GnnTraffic
    notes: tuple[str, ...]
    details: dict[str, object]
    dataset: Dataset | None  # None for a profile


def measure(dataset: Dataset, tasks: Tasks, sage: Sage, seed: int, batches: int, progress: Progress) -> Measured:
    """Of the first `batches` iterations."""
    notes, width = check_batch(len(dataset.train), tasks, sage), dataset.features.shape[1]

    def batch(sampler: int, iteration: int) -> Batch:
        progress("Sampling batches", (sampler * batches + iteration) / (tasks.samplers * batches))
        sample = dataset.sample(tasks, sage, seed, sampler, iteration)
        rows = np.bincount(dataset.part[sample.nodes], minlength=tasks.stores).tolist()
        return sized_batch(rows, sample.counts, [edges.shape[1] for edges in sample.edges], width)

    nodes = np.bincount(dataset.part, minlength=tasks.stores)
    entries = np.bincount(dataset.part, np.diff(dataset.indptr), minlength=tasks.stores)
    traffic = GnnTraffic(
        tasks,
        tuple(tuple(batch(sampler, n) for n in range(batches)) for sampler in range(tasks.samplers)),
        width,
        dataset.classes,
        sage.parameters(width, dataset.classes),
        tuple(int(np.bincount(dataset.part[dataset.share(tasks, n)]).argmax()) for n in range(tasks.workers)),
        tuple(stored_bytes(int(n), int(m), width) for n, m in zip(nodes, entries, strict=True)),
    )
    return Measured(traffic, notes, {"sizes": "sampled", **batch_details(traffic, len(dataset.train), sage)}, dataset)


def check_batch(training_nodes: int, tasks: Tasks, sage: Sage) -> tuple[str, ...]:
    """Refuses a batch that leaves a sampler without a seed, and notes one that had to shrink."""
    size = batch_size(training_nodes, tasks, sage)
    if sage.batch < tasks.samplers_a_worker:
        problem = f"a batch of {sage.batch} cannot be split over {tasks.samplers_a_worker} samplers."
        raise InputError(f"{problem} Use a larger `batch`, or fewer `samplers`.")
    if size < tasks.samplers_a_worker:
        problem = f"it has {training_nodes} to train on, too few nodes for {tasks.samplers} samplers to get one each."
        raise InputError(f"{problem} Use fewer `workers` or `samplers`, or a larger graph.")
    if size == sage.batch:
        return ()
    return (f"A worker's share of the training nodes is only {size:,}, so that is its batch, not {sage.batch:,}.",)


def sized_batch(rows: Sequence[int], counts: Sequence[int], edges: Sequence[int], width: int) -> Batch:
    """`rows` is how many of its nodes each store has."""
    from_stores = tuple(features_bytes(number, width) for number in rows)
    return Batch(from_stores, batch_bytes(counts, edges, width), tuple(counts), tuple(edges))


def stored_bytes(nodes: int, entries: int, width: int) -> int:
    """Features, a label and an offset for each node, and an id for each neighbour."""
    return nodes * (4 * width + 16) + 4 * entries


def batch_details(traffic: GnnTraffic, training_nodes: int, sage: Sage) -> dict[str, object]:
    nodes = at_home = count = 0
    for sampler, batches in enumerate(traffic.batches):
        home = traffic.homes[sampler // traffic.tasks.samplers_a_worker]
        for batch in batches:
            count += 1
            nodes += batch.nodes[-1]
            at_home += batch.from_stores[home] - features_bytes(0, traffic.features)
    return {
        "batch": batch_size(training_nodes, traffic.tasks, sage),
        "nodes_a_sample": round(nodes / count, 1),
        "locality": round(at_home / (4 * traffic.features * nodes), 4),
    }
