"""Size-only stand-ins for graphs too large to ship. Their counts are public; their batches are our own estimate."""

import math
from typing import NamedTuple

import numpy as np

from trainbed.core.units import format_share
from trainbed.workloads.gnn.dataset import batch_size
from trainbed.workloads.gnn.measuring import Measured, batch_details, check_batch, sized_batch, stored_bytes
from trainbed.workloads.gnn.tasks import GnnTraffic, Sage, Tasks

ASSUMED_LOCALITY = 0.7


class Profile(NamedTuple):
    name: str
    nodes: int
    edges: int  # undirected, each once
    features: int
    classes: int
    train_nodes: int
    credit: str


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("ogbn-products", 2_449_029, 61_859_140, 100, 47, 196_615, "Open Graph Benchmark, Hu et al., 2020"),
        Profile("reddit", 232_965, 57_307_946, 602, 41, 153_431, "Hamilton, Ying and Leskovec, 2017, as DGL has it"),
    )
}


def expect(profile: Profile, locality: float | None, tasks: Tasks, sage: Sage) -> Measured:
    """Every batch of a sampler has its expected size."""
    locality = ASSUMED_LOCALITY if locality is None else locality
    notes = check_batch(profile.train_nodes, tasks, sage)
    size, batches, homes = batch_size(profile.train_nodes, tasks, sage), [], []
    for worker in range(tasks.workers):
        seeded = _seed_shares(tasks, worker)
        homes.append(int(seeded.argmax()))
        for turn in range(tasks.samplers_a_worker):
            seeds = len(range(turn, size, tasks.samplers_a_worker))
            batches.append((sized_batch(*_sample(profile, seeds, seeded, locality, sage), profile.features),))
    stored = stored_bytes(profile.nodes, 2 * profile.edges, profile.features) // tasks.stores
    parameters = sage.parameters(profile.features, profile.classes)
    traffic = GnnTraffic(
        tasks, tuple(batches), profile.features, profile.classes, parameters, tuple(homes), (stored,) * tasks.stores
    )
    note = (
        f"The graph is a size-only profile of {profile.name} ({profile.credit}). Its batch sizes are assumed, not "
        f"sampled: they come from our own model, with a locality of {format_share(locality)}."
    )
    details = {key: value for key, value in profile._asdict().items() if key != "name"}
    details |= {"source": "profile", "profile": profile.name, "sizes": "assumed", "assumed_locality": locality}
    return Measured(traffic, (note, *notes), details | batch_details(traffic, profile.train_nodes, sage), None)


def _seed_shares(tasks: Tasks, worker: int) -> np.ndarray:
    """By store, its share of the worker's training nodes."""
    borders = np.arange(tasks.stores + 1) * tasks.workers
    return np.diff(np.clip(borders, worker * tasks.stores, (worker + 1) * tasks.stores)) / tasks.stores


def _sample(
    profile: Profile, seeds: int, seeded: np.ndarray, locality: float, sage: Sage
) -> tuple[list[int], list[int], list[int]]:
    stores, mean = len(seeded), 2 * profile.edges / profile.nodes
    landing = locality * seeded + (1 - locality) * (1 - seeded) / (stores - 1) if stores > 1 else seeded
    reached, counts, edges = seeds * seeded, [seeds], []
    for fanout in sage.fanouts:
        edges.append(math.ceil(counts[-1] * min(fanout, mean)))
        each = profile.nodes / stores
        reached = each - (each - reached) * np.exp(-edges[-1] * landing / each)
        counts.append(int(reached.round().sum()))
    return reached.round().astype(int).tolist(), counts, edges
