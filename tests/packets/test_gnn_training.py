"""GraphSAGE trained over the emulated network is the model that one process trains, wherever its tasks are."""

import dense_sage
import numpy as np
import pytest
from harness import ROOT, job, run_experiment

from trainbed.experiment.config.loading import load

CORA = ROOT.parent / "shared/data/graphs/cora.npz"
LEARNING_RATE = 0.02
SMALL = {
    "graph": {"nodes": 400, "degree": 4, "features": 12, "classes": 4, "mixing": "30%"},
    "samplers": 1,
    "servers": 2,
    "fanouts": [3, 2, 2],
    "batch": 45,
    "hidden": 9,
    "train": True,
    "learning_rate": LEARNING_RATE,
    "iterations": 8,
}


def placed(*hosts):
    return {role: [f"h{n}" for n in pair] for role, pair in zip(("samplers", "workers", "servers"), hosts, strict=True)}


PLACEMENTS = {
    "dgtp": {"planner": "dgtp"},
    "distdgl": {"planner": "distdgl"},
    "coflow": {"rates": "coflow", "task_hosts": placed([1, 0], [0, 1], [1, 0]), "jitter": "50%"},
    "../LRTF": {"rates": "lrtf", "task_hosts": placed([0, 1], [1, 1], [0, 0])},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    jobs = [job(name, "gnn", [0, 1], **SMALL, **keys) for name, keys in PLACEMENTS.items()]
    jobs += [job("cora", "gnn", [2, 3], graph=str(CORA), train=True, iterations=8)] * CORA.exists()
    topology, roomy = {"kind": "star", "hosts": 4, "rate": "10Gbit/s", "mtu": 9000}, {"gpus": 8, "cpus": 64}
    hosts = {"h0": roomy, "h1": roomy | {"rate": "100Mbit/s"}}
    return run_experiment(tmp_path_factory.mktemp("training"), topology=topology, hosts=hosts, jobs=jobs)


@pytest.fixture(scope="module")
def planned(run):
    """From the result's own copy of the experiment."""
    return {item.name: item for item in load(run.folder / "experiment.yaml").plan.jobs}


def trained(run, name):
    return run.summary["jobs"][name]["trained"]


def weights(run, name):
    with np.load(run.folder / trained(run, name)["weights"], allow_pickle=False) as file:
        return dict(file)


def assert_as_in_one_process(run, plan, learning_rate, rounding):
    losses, wanted = dense_sage.train(plan, learning_rate)
    found, entry = weights(run, plan.name), trained(run, plan.name)
    assert entry["loss"] == pytest.approx(losses, rel=1e-5) and losses[-1] < 0.8 * losses[0]
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_allclose(found[name], array, atol=rounding, rtol=0)
    assert entry["test_accuracy"] == dense_sage.accuracy(plan.training.dataset, wanted)
    assert f"{entry['test_accuracy']:.1%}" in run.process.stdout


def test_weights_do_not_depend_on_placement_or_rates(run, planned):
    assert len({planned[name].hosts for name in PLACEMENTS}) == len({planned[name].rates for name in PLACEMENTS}) == 4
    assert set(run.table("decisions").job) >= set(PLACEMENTS) - {"distdgl"}, "the rules must have acted"
    for name in PLACEMENTS:
        assert run.summary["jobs"][name]["verified"]
        assert trained(run, name)["loss"] == trained(run, "dgtp")["loss"]
        np.testing.assert_equal(weights(run, name), weights(run, "dgtp"))
    kept = {entry["trained"]["weights"] for entry in run.summary["jobs"].values()}
    assert {f"gnn-weights/{path.name}" for path in (run.folder / "gnn-weights").iterdir()} == kept


def test_it_equals_training_in_one_process(run, planned):
    assert_as_in_one_process(run, planned["dgtp"], LEARNING_RATE, 1e-5)
    assert "features, labels" in run.process.stdout, "it must say what was generated"


@pytest.mark.skipif(not CORA.exists(), reason=f"{CORA} is not there")
def test_cora_reaches_three_quarters(run, planned):
    graph = run.summary["jobs"]["cora"]["gnn"]["graph"]
    assert (graph["train_nodes"], graph["test_nodes"], graph["generated"]) == (1625, 1083, [])
    assert trained(run, "cora")["test_accuracy"] >= 0.75
    # Adam divides a gradient by its own size, so the rounding of a tiny one can grow to a part of a step of 0.01.
    assert_as_in_one_process(run, planned["cora"], 0.01, 1e-4)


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
