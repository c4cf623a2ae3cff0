"""A job that trains, without a network: what each task may read, the checksums, and what is refused."""

import json
from dataclasses import replace

import dense_sage
import numpy as np
import pytest
from harness import job, write_experiment
from made_up_runs import begin_result

from trainbed.core.errors import InputError
from trainbed.core.findings import doubts_among, notes_among
from trainbed.core.layout import COLUMNS, STEPS, WEIGHTS
from trainbed.core.tables import TableWriter
from trainbed.experiment.config.loading import load
from trainbed.experiment.jobs.gnn.trained import collect_training
from trainbed.experiment.predict.prediction import predict_plan
from trainbed.hostagent.gnn.transport import Checksums
from trainbed.hostagent.gnn.work import make_task
from trainbed.workloads.gnn.training import TrainingOutputs


def loaded(folder, top=None, **keys):
    keys = {
        "planner": "distdgl",
        "graph": {"nodes": 200, "features": 5},
        "batch": 16,
        "train": True,
        "iterations": 18,
    } | keys
    jobs = [job("a", "gnn", [0, 1], **{key: value for key, value in keys.items() if value is not None})]
    return load(
        write_experiment(folder, topology={"kind": "star", "hosts": 2, "rate": "1Gbit/s"}, jobs=jobs, **top or {})
    )


def run_by_hand(folder, plan, iterations, hide=False):
    """Every message. With `hide`, a rank has NaN for each feature that is not in its own partition."""
    data, outputs, sent = plan.training.dataset, TrainingOutputs(folder, plan.name), {}
    outputs.folder.mkdir(parents=True)
    tasks = []
    for rank in range(len(plan.hosts)):
        features = np.where((data.part != rank)[:, None] & hide, np.float32("nan"), data.features)
        training = replace(plan.training, dataset=replace(data, features=features))
        tasks.append(make_task(replace(plan, training=training), rank, outputs))
    for iteration in range(iterations):
        for rank, task in enumerate(tasks):
            made = task.work(iteration, lambda peer, turn, rank=rank: sent[peer, rank, turn])
            sent.update({(rank, peer, iteration): message.copy() for peer, message in made.items()})
    return sent


def test_only_a_store_reads_features_and_every_message_has_its_planned_size(tmp_path):
    (plan,) = loaded(tmp_path).plan.jobs
    iterations = plan.iterations + 2  # as a shell may
    sent = run_by_hand(tmp_path / "open", plan, iterations)
    np.testing.assert_equal(run_by_hand(tmp_path / "hidden", plan, iterations, hide=True), sent)
    assert {key: len(message) for key, message in sent.items()} == {
        (rank, step.peer, iteration): step.bytes
        for rank in range(len(plan.hosts))
        for iteration in range(iterations)
        for step in plan.program_in(rank, iteration)
        if step.kind == "send"
    }


def collected(folder, plan, iterations):
    run_by_hand(folder, plan.jobs[0], iterations)
    entry, findings = collect_training(folder, plan, plan.jobs[0], [1] * iterations)
    json.dumps(entry, allow_nan=False)
    return entry, " ".join(notes_among(findings))


def test_uneven_shards_and_samplers_train_as_one_process_does(tmp_path):
    plan = loaded(tmp_path, workers=3, samplers=3, servers=5, hidden=7, iterations=9).plan
    (entry, _), (losses, wanted) = collected(tmp_path, plan, 9), dense_sage.train(plan.jobs[0], 0.01)
    assert entry["loss"] == pytest.approx(losses, rel=1e-5)
    with np.load(tmp_path / entry["weights"]) as found:
        assert max(abs(found[name] - array).max() for name, array in wanted.items()) < 1e-5


def test_a_job_that_diverges_says_so(tmp_path):
    ring, huge = np.arange(20), np.full((20, 4), 3e38, np.float32)
    np.savez(tmp_path / "huge.npz", edge_index=[ring, np.roll(ring, 1)], features=huge, labels=ring % 2)
    entry, notes = collected(tmp_path, loaded(tmp_path, graph="huge.npz", iterations=2).plan, 2)
    assert entry["diverged"] and entry["loss"] == [None, None] and entry["test_accuracy"] is None
    assert "'a' diverged" in notes


@pytest.mark.parametrize("iterations", [0, 2])
def test_a_job_that_is_cut_short_has_losses_and_no_weights(tmp_path, iterations):
    entry, notes = collected(tmp_path, loaded(tmp_path).plan, iterations)
    assert len(entry["loss"]) == iterations and not entry["diverged"]
    assert entry["test_accuracy"] is entry["weights"] is None and not (tmp_path / WEIGHTS).exists()
    assert "did not reach its last iteration" in notes


def test_a_checksum_catches_a_changed_a_stale_and_an_unsent_message(tmp_path):
    sender, receiver = (Checksums(tmp_path / "sums", 3) for _ in range(2))
    message = np.arange(200, dtype=np.uint8)
    sender.record(2, 1, 5, message)
    assert receiver.match(2, 1, 5, message)
    assert not receiver.match(2, 1, 5, message ^ (message == 77))
    assert not any(receiver.match(2, 1, later, message) for later in range(6, 30))
    assert not receiver.match(1, 2, 5, message) and not receiver.match(2, 2, 5, message)


@pytest.mark.parametrize(("clock", "extra_s", "doubts"), [("real", 0.01, 1), ("real", 0.001, 0), ("virtual", 0.01, 0)])
def test_real_work_that_outlasts_its_time_is_doubted(tmp_path, clock, extra_s, doubts):
    plan = replace(loaded(tmp_path, times={"store": "1ms"}).plan, clock=clock)
    run_by_hand(tmp_path, plan.jobs[0], 1)
    row = "a", 1, "h1", 0, "compute", "gather", None, 0, 0, 0.001 + extra_s
    TableWriter(tmp_path / STEPS, COLUMNS[STEPS]).add([row])
    _, findings = collect_training(tmp_path, plan, plan.jobs[0], [0.1])
    found = doubts_among(findings)
    assert len(found) == doubts and all("store 1" in doubt and "10%" in doubt for doubt in found)


def test_a_prediction_has_times_and_no_accuracy(tmp_path):
    summary = predict_plan(loaded(tmp_path, iterations=3).plan).summary
    assert len(summary["jobs"]["a"]["iteration_s"]) == 3 and "trained" not in summary["jobs"]["a"]
    assert any("no loss or accuracy" in note for note in summary["notes"])


def test_overwriting_leaves_no_old_weights(tmp_path):
    begin_result(tmp_path / "out", loaded(tmp_path), overwrite=False)
    (tmp_path / "out" / WEIGHTS / "a.parts").mkdir(parents=True)
    (tmp_path / "out" / WEIGHTS / "a.parts/worker0").touch()
    (tmp_path / "out" / WEIGHTS / "a.npz").touch()
    begin_result(tmp_path / "out", loaded(tmp_path, train=False), overwrite=True)
    assert not (tmp_path / "out" / WEIGHTS).exists()


@pytest.mark.parametrize(
    ("top", "keys", "words"),
    [
        ({}, {"graph": "reddit"}, "only sizes"),
        ({"duration": "1s"}, {"iterations": None}, "`iterations` is missing"),
        ({}, {"iterations": 2001}, "at most 2000"),
        ({"scale": 2}, {}, "real tensors"),
    ],
)
def test_what_cannot_train_is_refused(tmp_path, top, keys, words):
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, top, **keys)
