"""The key `graph`: partitions, batches, the bytes that they make, and the profiles' model."""

import hashlib
import json
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from graph_profiles import errors
from pydantic import ValidationError
from scipy.special import chdtrc

from trainbed.core.errors import InputError, MachineError, RunError
from trainbed.core.progress import no_progress
from trainbed.experiment.config.bundle import bundle, write_files
from trainbed.experiment.config.loading import load
from trainbed.experiment.jobs.gnn import graph_key, graphs
from trainbed.experiment.jobs.gnn.graph_key import GraphSection
from trainbed.experiment.jobs.gnn.graphs import Recent, measure_graph
from trainbed.workloads.gnn.dataset import Dataset
from trainbed.workloads.gnn.graph import undirected
from trainbed.workloads.gnn.messages import pack_batch, pack_features, unpack_batch
from trainbed.workloads.gnn.partition import partition
from trainbed.workloads.gnn.tasks import Sage, Tasks

TASKS, SAGE = Tasks(stores=4, workers=4, samplers_a_worker=2, servers=1), Sage((4, 3), hidden=8, batch=41)
SMALL = {"nodes": 1000, "features": 16, "classes": 4}
RING = undirected(12, np.arange(12), np.roll(np.arange(12), 1))


def measured(key=SMALL, tasks=TASKS, sage=SAGE, seed=1):
    return measure_graph(GraphSection.model_validate(key), tasks, sage, seed, 2, no_progress)


def adjacency(dataset):
    return sp.csr_array((np.ones(len(dataset.indices)), dataset.indices, dataset.indptr))


def test_the_partition_is_even_and_cuts_what_it_says():
    _, _, details, dataset = measured()
    graph = nx.from_scipy_sparse_array(adjacency(dataset))
    stores = [np.flatnonzero(dataset.part == store).tolist() for store in range(4)]
    assert details["nodes_by_store"] == list(map(len, stores)) == pytest.approx([250] * 4, rel=0.03)
    assert details["cut_edges"] == sum(nx.cut_size(graph, store) for store in stores) / 2
    planted = sum(dataset.labels[a] != dataset.labels[b] for a, b in graph.edges)
    assert details["edges"] == graph.number_of_edges() and details["cut_edges"] <= 1.1 * planted


@pytest.mark.parametrize("stores", [1, 5, 7, 11, 12])
def test_a_tiny_graph_fills_every_store_in_silence(stores, capfd):
    star = undirected(12, np.zeros(11, int), np.arange(1, 12))
    for graph in RING, star:
        assert set(partition(graph, stores, 0).tolist()) == set(range(stores))
    assert capfd.readouterr() == ("", "")


def test_without_metis_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(MachineError, match="pip install pymetis"):
        partition(RING, 2, 0)


def test_only_the_batches_follow_the_experiments_seed(monkeypatch):
    first = measured()
    assert measured() is first
    for cache in "_graphs", "_datasets", "_measurements":
        monkeypatch.setattr(graphs, cache, Recent(1))
    other = measured(seed=2)
    assert other.dataset is not first.dataset
    for name in "indices", "features", "train", "part":
        assert (getattr(other.dataset, name) == getattr(first.dataset, name)).all()
    assert other.traffic.batches != first.traffic.batches == measured().traffic.batches
    assert measured(SMALL | {"seed": 1}).details["fingerprint"] != first.details["fingerprint"]


def test_a_synthetic_graph_is_skewed_and_its_edges_help_to_learn_its_labels():
    dataset = measured().dataset
    degrees = np.diff(dataset.indptr)
    assert degrees.max() > 5 * np.median(degrees)

    def accuracy(inputs):
        weights = np.linalg.lstsq(inputs[dataset.train], np.eye(4)[dataset.labels[dataset.train]], rcond=None)[0]
        return np.mean((inputs[dataset.test] @ weights).argmax(axis=1) == dataset.labels[dataset.test])

    assert 0.5 < accuracy(dataset.features) < 0.9 < accuracy(adjacency(dataset) @ dataset.features + dataset.features)


def test_a_sample_is_what_its_edges_reach():
    dataset = measured().dataset
    graph = nx.from_scipy_sparse_array(adjacency(dataset))
    nodes, counts, edges = dataset.sample(TASKS, SAGE, 1, 3, 5)
    assert len(set(nodes.tolist())) == len(nodes) == counts[-1]
    reached = set(dataset.seeds(TASKS, SAGE, 1, 3, 5).tolist())
    for hop, fanout in enumerate(SAGE.fanouts):
        assert set(nodes[: counts[hop]].tolist()) == reached
        pairs = list(zip(*nodes[edges[hop]].tolist(), strict=True))
        assert len(set(pairs)) == len(pairs) and all(graph.has_edge(*pair) for pair in pairs)
        assert Counter(a for a, _ in pairs) == Counter({node: min(fanout, graph.degree(node)) for node in reached})
        reached |= {b for _, b in pairs}
    assert set(nodes.tolist()) == reached


def test_every_set_of_neighbours_is_as_likely():
    seeds = np.arange(6, 6006)  # each is joined to the nodes 0 to 5
    graph = undirected(6006, np.repeat(seeds, 6), np.tile(np.arange(6), 6000))
    zeros = np.zeros(6006, np.int64)
    dataset = Dataset(graph.indptr, graph.indices, zeros[:, None], zeros, 2, seeds, seeds[:0], zeros)
    nodes, _, (edges,) = dataset.sample(Tasks(1, 1, 1, 1), Sage((3,), 8, 6000), 1, 0, 0)
    drawn = Counter(map(tuple, np.sort(nodes[edges[1, np.argsort(edges[0])]].reshape(-1, 3)).tolist()))
    assert set(drawn) == set(combinations(range(6), 3))
    expected = drawn.total() / len(drawn)
    chi_squared = sum((count - expected) ** 2 / expected for count in drawn.values())
    assert chdtrc(len(drawn) - 1, chi_squared) > 0.001  # its p-value


def test_workers_go_through_equal_local_shares_in_epochs():
    traffic, _, _, dataset = measured()
    shares = [dataset.share(TASKS, worker) for worker in range(4)]
    assert list(map(len, shares)) == [150] * 4 and sorted(np.concatenate(shares)) == sorted(dataset.train)
    assert not set(dataset.train) & set(dataset.test) and len(dataset.test) == 400
    assert traffic.homes == (0, 1, 2, 3) and all(np.mean(dataset.part[s] == n) > 0.8 for n, s in enumerate(shares))
    batches = [np.concatenate([dataset.seeds(TASKS, SAGE, 1, sampler, n) for sampler in (2, 3)]) for n in range(30)]
    assert {len(batch) for batch in batches} == {41}
    assert all(len(set(np.concatenate(batches[n : n + 3]))) == 123 for n in range(0, 30, 3))
    assert set(np.concatenate(batches)) == set(shares[1])


def test_a_batch_larger_than_a_share_shrinks_to_it():
    traffic, notes, details, _ = measured(sage=replace(SAGE, batch=1000))
    assert details["batch"] == 150 and "only 150" in notes[-1]
    assert {batch.nodes[0] for batches in traffic.batches for batch in batches} == {75}
    with pytest.raises(InputError, match="too few nodes for 8 samplers"):
        measured({"nodes": 10, "classes": 2})
    with pytest.raises(InputError, match="cannot be split over 2 samplers"):
        measured(sage=replace(SAGE, batch=1))


def test_messages_are_as_long_as_measured_and_carry_the_batch():
    traffic, _, _, dataset = measured()
    sample, sizes = dataset.sample(TASKS, SAGE, 1, 5, 1), traffic.batches[5][1]
    from_stores = [pack_features(dataset, sample, store) for store in range(4)]
    blank = replace(dataset, features=np.zeros_like(dataset.features))
    message = pack_batch(blank, sample, from_stores)
    assert (tuple(map(len, from_stores)), len(message)) == (sizes.from_stores, sizes.to_worker)
    features, counts, edges, labels = unpack_batch(message)
    assert (features == dataset.features[sample.nodes]).all() and counts == sample.counts == sizes.nodes
    assert all((ours == theirs).all() for ours, theirs in zip(edges, sample.edges, strict=True))
    assert (labels == dataset.labels[sample.nodes[: counts[0]]]).all()
    assert len(pack_batch(dataset, sample, [*from_stores, pack_features(dataset, sample, 4)])) == len(message)
    with pytest.raises(RunError, match="store 0"):
        pack_batch(dataset, sample, from_stores[::-1])
    with pytest.raises(RunError, match="header"):
        unpack_batch(message[:-4])


def test_a_file_gets_what_it_lacks_and_is_bundled(tmp_path, monkeypatch):
    (path := tmp_path / "club.txt").write_text("\n".join(nx.generate_edgelist(nx.karate_club_graph())))
    digest, section = hashlib.sha256(path.read_bytes()).hexdigest(), GraphSection.model_validate("club.txt")
    section.read_files(lambda name, _: tmp_path / name)
    _, notes, details, dataset = measure_graph(section, TASKS, SAGE, 1, 1, no_progress)
    assert dataset.features.shape == (34, 128) and details["edges"] == 78 and details["fingerprint"].endswith(digest)
    assert (details["generated"], details["split"]) == (["features", "labels"], "generated")
    assert "no features or labels, so they were generated" in notes[1] and "no split" in notes[2]
    key, bundled = section.bundled()
    assert bundled == {key["path"]: path.read_bytes()} and key["path"].startswith("sources/")
    monkeypatch.setattr(graph_key, "MOST_BUNDLED_BYTES", 100)
    assert section.bundled() == (key | {"path": str(path)}, {})
    path.write_text(path.read_text() + "\n0 99")
    assert measured(str(path)).details["edges"] == 79


def test_generated_features_know_nothing_of_real_labels(tmp_path):
    edges, found = np.stack([np.arange(39), np.arange(1, 40)]), []
    for labels in np.arange(40) % 2, np.arange(40) // 20:
        np.savez(path := tmp_path / "graph.npz", edge_index=edges, y=labels)
        found.append(measured({"path": str(path), "features": 5}))
        assert (found[-1].dataset.labels == labels).all() and found[-1].details["generated"] == ["features"]
    assert (found[0].dataset.features == found[1].dataset.features).all()
    with pytest.raises(InputError, match="has labels of its own"):
        measured({"path": str(path), "classes": 3})


@pytest.mark.parametrize(
    ("key", "complaint"),
    [
        ({}, "name a file, a profile"),
        ({"path": "a", "nodes": 100}, "takes no `nodes`"),
        ({"nodes": 100, "locality": "50%"}, "takes no `locality`"),
        ({"profile": "redit"}, "Did you mean 'reddit'"),
        ({"nodes": 100, "communities": 3}, "3 communities of 8 classes"),
        ({"nodes": 100, "train_share": "0%"}, "nothing to train on"),
    ],
)
def test_a_wrong_key_is_refused(key, complaint):
    with pytest.raises(ValidationError, match=complaint):
        GraphSection.model_validate(key)


@pytest.mark.parametrize("locality", [0, 40, 100])
def test_a_profile_has_the_locality_that_it_is_given(locality):
    traffic, notes, details, dataset = measured({"profile": "ogbn-products", "locality": f"{locality}%"})
    assert dataset is None and details["sizes"] == "assumed" and "assumed" in notes[0]
    (batch,) = traffic.batches[2]
    rows = [(size - 8) / 400 for size in batch.from_stores]
    assert sum(rows) == batch.nodes[-1] and rows[1] == pytest.approx(sum(rows) * locality / 100, abs=1)
    # So few of 2.4 million nodes hardly ever meet, and nearly all have more neighbours than they draw.
    assert batch.nodes == pytest.approx((21, 21 * 5, 21 * 5 * 4), rel=0.1)


def test_a_profiles_store_supplies_no_more_nodes_than_it_has():
    traffic, notes, _, _ = measured("reddit", Tasks(16, 16, 1, 1), Sage((25, 10), 8, 1024))
    rows = [(size - 8) / (4 * 602) for size in traffic.batches[0][0].from_stores]
    assert rows[0] == pytest.approx(232965 / 16, abs=1) and sum(rows) == traffic.batches[0][0].nodes[-1]
    assert "more nodes than a store has" in notes[-1]


def test_the_profiles_model_is_near_real_sampling():
    graph = GraphSection.model_validate({"nodes": 10_000, "degree": 30, "mixing": "20%", "features": 32})
    _, (batch, remote, *_) = errors(graph, Sage((10, 5), 8, 32))
    assert abs(batch) < 0.15 and abs(remote) < 0.15


def test_an_experiment_names_the_place_of_a_bad_graph_and_bundles_a_good_one(tmp_path):
    job = "{name: d, kind: gnn, hosts: [h0, h1], graph: g.txt, workers: 1, planner: distdgl, iterations: 2}"
    (file := tmp_path / "x.yaml").write_text(f"version: 1\ntopology: {{kind: star, hosts: 2}}\njobs:\n  - {job}")
    (graph := tmp_path / "g.txt").write_text("0 1\n2\n")
    with pytest.raises(InputError, match=rf"x.yaml:4: jobs\[0\].graph: {graph}: line 2"):
        load(file)
    graph.write_text("\n".join(nx.generate_edgelist(nx.karate_club_graph())))
    resolved, files = bundle(loaded := load(file))
    (moved := tmp_path / "moved").mkdir()
    write_files(moved, files | {"x.yaml": json.dumps(resolved).encode()})
    graph.unlink()
    assert load(moved / "x.yaml").plan.jobs[0].details == loaded.plan.jobs[0].details
