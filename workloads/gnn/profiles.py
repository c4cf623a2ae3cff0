"""Size-only stand-ins for graphs too large to ship. Their counts are public; their batches are our own estimate."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from trainbed.core.units import format_share
from trainbed.workloads.gnn.catalogue import Profile
from trainbed.workloads.gnn.dataset import batch_size
from trainbed.workloads.gnn.measuring import Measured, batch_details, check_batch, sized_batch, stored_bytes
from trainbed.workloads.gnn.tasks import GnnTraffic, Sage, Tasks

ASSUMED_LOCALITY = 0.7

_DEGREE_SIGMA = 1.0  # degrees are assumed to be log-normal, with this deviation of their logarithm
_DEGREE_CLASSES = 100  # each with as many nodes
_Floats = NDArray[np.float64]


def expect(profile: Profile, locality: float | None, tasks: Tasks, sage: Sage) -> Measured:
    """Every batch of a sampler has its expected size."""
    locality = ASSUMED_LOCALITY if locality is None else locality
    notes = [
        f"The graph is a size-only profile of {profile.name} ({profile.credit}). Its batch sizes are assumed, not "
        f"sampled: they come from our own model, with a locality of {format_share(locality)}.",
        *check_batch(profile.train_nodes, tasks, sage),
    ]
    size, capacity = batch_size(profile.train_nodes, tasks, sage), profile.nodes / tasks.stores
    batches, homes, overflows = [], [], False
    for worker in range(tasks.workers):
        seeded = _seed_shares(tasks, worker)
        shares = locality * seeded + (1 - locality) * (1 - seeded) / (tasks.stores - 1) if tasks.stores > 1 else seeded
        homes.append(int(seeded.argmax()))
        for turn in range(tasks.samplers_a_worker):
            seeds = len(range(turn, size, tasks.samplers_a_worker))
            counts, edges = _grow(profile, seeds * seeded, shares, sage.fanouts)
            overflows |= counts[-1] * shares.max() > capacity + 1
            batches.append((sized_batch(_rows(counts[-1], shares, capacity), counts, edges, profile.features),))
    if overflows:
        notes.append("At that locality a batch needs more nodes than a store has, so the others supply the rest.")
    stored = stored_bytes(profile.nodes, 2 * profile.edges, profile.features) // tasks.stores
    parameters = sage.parameters(profile.features, profile.classes)
    traffic = GnnTraffic(
        tasks, tuple(batches), profile.features, profile.classes, parameters, tuple(homes), (stored,) * tasks.stores
    )
    details = {key: value for key, value in profile._asdict().items() if key != "name"}
    details |= {"source": "profile", "profile": profile.name, "sizes": "assumed", "assumed_locality": locality}
    return Measured(traffic, tuple(notes), details | batch_details(traffic, profile.train_nodes, sage), None)


def _seed_shares(tasks: Tasks, worker: int) -> _Floats:
    """By store, its share of the worker's training nodes."""
    borders = np.arange(tasks.stores + 1.0) * tasks.workers
    return np.diff(np.clip(borders, worker * tasks.stores, (worker + 1) * tasks.stores)) / tasks.stores


def _grow(profile: Profile, seeds: _Floats, shares: _Floats, fanouts: Sequence[int]) -> tuple[list[int], list[int]]:
    """The nodes within each hop, and the edges drawn at each. Arrays are by store and class of degree.

    An edge that is followed for the first time ends in a store by `shares`, and there at a node by its degree.
    """
    degrees = np.exp(
        [NormalDist(0, _DEGREE_SIGMA).inv_cdf((n + 0.5) / _DEGREE_CLASSES) for n in range(_DEGREE_CLASSES)]
    )
    degrees *= 2 * profile.edges / profile.nodes / degrees.mean()
    each = profile.nodes / len(seeds) / _DEGREE_CLASSES
    reached = np.outer(seeds, np.full(_DEGREE_CLASSES, 1 / _DEGREE_CLASSES))
    unfollowed = reached * degrees
    counts, edges = [round(reached.sum())], []
    for fanout in fanouts:
        drawn = np.minimum(degrees, fanout)
        edges.append(round((reached * drawn).sum()))
        followed = unfollowed * drawn / degrees
        hits = followed.sum() * np.outer(shares, degrees / degrees.sum()) / each
        new = (each - reached) * -np.expm1(-hits)
        reached += new
        unfollowed += new * np.maximum(degrees - 1, 0) - followed
        counts.append(round(reached.sum()))
    return counts, edges


def _rows(nodes: int, shares: _Floats, capacity: float) -> list[int]:
    """By store. What a store cannot supply comes from those that have nodes to spare."""
    rows = np.minimum(nodes * shares, capacity)
    spare = capacity - rows
    rows += (nodes - rows.sum()) * spare / max(1, spare.sum())
    return [int(count) for count in np.diff(np.cumsum(rows).round(), prepend=0)]
