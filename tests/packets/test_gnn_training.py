"""GraphSAGE trained over the emulated network is the model that one process trains, wherever its tasks are."""

import json

import dense_sage
import numpy as np
import pytest
from harness import ROOT, job, run_experiment

from trainbed.experiment.loading import load

CORA = ROOT.parent / "shared/data/graphs/cora.npz"
LEARNING_RATE = 0.02
SMALL = {
    "graph": {"nodes": 400, "degree": 4, "features": 12, "classes": 4, "mixing": "30%"},
    "workers": 2,
    "servers": 2,
    "fanouts": [3, 2, 2],
    "batch": 45,
    "hidden": 9,
    "train": True,
    "learning_rate": LEARNING_RATE,
    "iterations": 8,
}
ONE_OF_EACH = {"stores": 1, "workers": 1, "samplers": 1, "train": True}


def placed(samplers, workers, servers):
    return {"samplers": [f"h{n}" for n in samplers], "workers": [f"h{n}" for n in workers], "servers": servers}


PLACEMENTS = {
    "dgtp": {"planner": "dgtp"},
    "distdgl": {"planner": "distdgl"},
    "coflow": {"rates": "coflow", "task_hosts": placed([1, 1, 0, 0], [0, 1], ["h1", "h0"]), "jitter": "50%"},
    "../LRTF": {"rates": "lrtf", "task_hosts": placed([0, 1, 0, 1], [1, 1], ["h0", "h0"])},
}
ON_CORA = {"cora": {}, "cora-distdgl": {"planner": "distdgl"}} if CORA.exists() else {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, ring = tmp_path_factory.mktemp("training"), np.arange(20)
    huge = np.full((20, 4), 3e38, np.float32)
    np.savez(folder / "huge.npz", edge_index=[ring, np.roll(ring, 1)], features=huge, labels=ring % 2)
    jobs = [
        *(job(name, "gnn", [0, 1], **SMALL, **keys) for name, keys in PLACEMENTS.items()),
        *(
            job(name, "gnn", [2, 3, 4, 5], graph=str(CORA), workers=2, train=True, iterations=8, **keys)
            for name, keys in ON_CORA.items()
        ),
        job("nan", "gnn", [2, 3], graph="huge.npz", **ONE_OF_EACH, iterations=2),
        job("cut", "gnn", [2, 3], graph={"nodes": 40}, **ONE_OF_EACH, iterations=9, times={"worker": "80ms"}),
    ]
    topology, hosts = {"kind": "star", "hosts": 6, "rate": "40Gbit/s", "mtu": 9000}, {"gpus": 8, "cpus": 64}
    hosts = {"h0": hosts, "h1": hosts | {"rate": "100Mbit/s"}}
    return run_experiment(folder, topology=topology, hosts=hosts, duration="200ms", jobs=jobs)


@pytest.fixture(scope="module")
def planned(run):
    """From the result's own copy of the experiment."""
    return {item.name: item for item in load(run.folder / "experiment.yaml").plan.jobs}


def trained(run, name):
    return run.summary["jobs"][name]["trained"]


def weights(run, name):
    with np.load(run.folder / trained(run, name)["weights"], allow_pickle=False) as file:
        return dict(file)


def assert_trained_alike(run, planned, names):
    assert len({planned[name].hosts for name in names}) == len(names), "the placements must differ"
    for name in names:
        assert run.summary["jobs"][name]["verified"]
        assert trained(run, name)["loss"] == trained(run, names[0])["loss"]
        np.testing.assert_equal(weights(run, name), weights(run, names[0]))


def test_weights_do_not_depend_on_placement_or_rates(run, planned):
    assert_trained_alike(run, planned, list(PLACEMENTS))
    assert {planned[name].rates for name in PLACEMENTS} == {"tcp", "dgtp", "coflow", "lrtf"}


def test_it_equals_training_in_one_process(run, planned):
    losses, wanted = dense_sage.train(planned["dgtp"], LEARNING_RATE)
    found, entry = weights(run, "dgtp"), trained(run, "dgtp")
    assert entry["loss"] == pytest.approx(losses, rel=1e-5) and losses[-1] < 0.8 * losses[0]
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_allclose(found[name], array, atol=1e-5, rtol=0)
    assert entry["test_accuracy"] == dense_sage.accuracy(planned["dgtp"].training.dataset, wanted)
    assert f"{entry['test_accuracy']:.1%}" in run.process.stdout and "features, labels" in run.process.stdout


@pytest.mark.skipif(not ON_CORA, reason=f"{CORA} is not there")
def test_cora_reaches_three_quarters_under_any_placement(run, planned):
    assert_trained_alike(run, planned, list(ON_CORA))
    graph, accuracy = run.summary["jobs"]["cora"]["gnn"]["graph"], trained(run, "cora")["test_accuracy"]
    assert (graph["train_nodes"], graph["test_nodes"], graph["generated"]) == (1625, 1083, [])
    assert accuracy >= 0.75
    assert accuracy == dense_sage.accuracy(planned["cora"].training.dataset, weights(run, "cora"))


def test_the_planned_bytes_cross_the_links_and_compute_takes_its_planned_time(run, planned):
    plan, steps, sockets = planned["coflow"], run.table("steps"), run.table("connections")
    sent = {(m.source, m.target): sum(m.sizes) * plan.iterations // len(m.sizes) for m in plan.sizes.messages()}
    sockets = sockets[sockets.job == "coflow"]
    assert len(sockets) == len(plan.crossings) > 0
    for row in sockets.itertuples():
        # gloo has a header of 48 bytes on a message, and on each of the notices that come before it.
        assert 0 < row.bytes_acked - sent.get((row.source, row.target), 0) < 48 * 4 * (plan.iterations + 2)
    for row in steps[(steps.job == "coflow") & (steps.kind == "compute")].itertuples():
        index = [step.kind for step in plan.programs[row.rank]].index("compute")
        assert row.end_s - row.start_s == pytest.approx(
            plan.step_duration(row.rank, row.iteration, index) / 1e9, abs=2e-6
        )


def test_a_job_that_diverges_or_is_cut_short_has_no_accuracy(run):
    nan, cut, notes = trained(run, "nan"), trained(run, "cut"), " ".join(run.summary["notes"])
    assert nan["diverged"] and nan["loss"] == [None, None] and nan["test_accuracy"] is None
    assert len(cut["loss"]) == len(run.times("cut")) == 2
    assert not cut["diverged"] and cut["test_accuracy"] is cut["weights"] is None
    assert "'nan' diverged" in notes and "'cut' did not reach its last iteration" in notes
    json.dumps(run.summary, allow_nan=False)
    kept = {entry["trained"]["weights"] for entry in run.summary["jobs"].values()} - {None}
    assert {f"gnn-weights/{path.name}" for path in (run.folder / "gnn-weights").iterdir()} == kept
