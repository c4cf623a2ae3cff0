"""Jobs of kind `gnn`, from the file to their prediction."""

import pytest
from harness import job, write_experiment

from trainbed import InputError
from trainbed.experiment.config.loading import load
from trainbed.experiment.predict.prediction import predict_plan

STAR = {"kind": "star", "hosts": 3, "rate": "1Gbit/s"}
INSTANT = dict.fromkeys(("store", "sampler", "worker", "server"), "0s")
# The store and the sampler are on h0, and the worker and the server on h1.
ONE_FLOW = {"stores": 1, "workers": 1, "samplers": 1, "rates": "tcp"}
ONE_FLOW |= {"task_hosts": {"samplers": "h0", "workers": "h1", "servers": "h1"}}


def gnn(name="a", **keys):
    return job(name, "gnn", [0, 1, 2], **{"graph": "ogbn-products", "batch": 64, "iterations": 8} | keys)


def loaded(folder, *jobs, **keys):
    return load(write_experiment(folder, topology=STAR, jobs=list(jobs), **keys))


def steady_time(experiment):
    return predict_plan(experiment.plan).summary["jobs"]["a"]["iteration_s"][-1]


@pytest.mark.parametrize("slowest", ["store", "sampler", "worker"])
def test_the_stages_overlap_so_the_slowest_sets_the_pace(tmp_path, slowest):
    times = {"store": "40ms", "sampler": "40ms", "worker": "40ms", "server": "0s", slowest: "90ms"}
    assert steady_time(loaded(tmp_path, gnn(times=times, **ONE_FLOW))) == pytest.approx(0.090, rel=0.01)


def test_the_server_is_on_the_workers_path(tmp_path):
    times = INSTANT | {"worker": "60ms", "server": "30ms"}
    assert steady_time(loaded(tmp_path, gnn(times=times, **ONE_FLOW))) == pytest.approx(0.090, rel=0.01)


def test_without_compute_the_link_sets_the_pace(tmp_path):
    experiment = loaded(tmp_path, gnn(times=INSTANT, **ONE_FLOW))
    size = experiment.plan.jobs[0].details["gnn"]["network_bytes"]
    assert steady_time(experiment) == pytest.approx(8 * size / 1e9, rel=0.02)


def test_a_hosts_speeds_stretch_its_tasks(tmp_path):
    hosts = {"h0": {"cpu_speed": 0.5}, "h1": {"gpu": "T4"}}
    (compiled,) = loaded(tmp_path, gnn(times=dict.fromkeys(INSTANT, "10ms"), **ONE_FLOW), hosts=hosts).plan.jobs
    store, sampler, worker, server = (compiled.compute_time(rank) / 1e6 for rank in range(4))
    assert (store, sampler, server) == (20, 20, 10)
    assert 10 < worker < 10 * 2039 / 320  # no part is slower than by the ratio of the two GPUs' memory rates


def test_jobs_share_the_hosts_resources(tmp_path):
    hosts = {name: {"gpus": 1} for name in ("h0", "h1", "h2")}
    plan = loaded(tmp_path, gnn(workers=2), gnn("b", workers=1), hosts=hosts).plan
    workers = [task["host"] for it in plan.jobs for task in it.details["gnn"]["tasks"] if task["role"] == "worker"]
    assert sorted(workers) == ["h0", "h1", "h2"]
    with pytest.raises(InputError, match=r"jobs\[1\].*GPU.*Earlier gnn jobs"):
        loaded(tmp_path, gnn(workers=2), gnn("b", workers=2), hosts=hosts)


def test_scale_keeps_the_time(tmp_path):
    entry = gnn(graph={"nodes": 3000}, batch=512, times=INSTANT, **ONE_FLOW)
    assert steady_time(loaded(tmp_path, entry, scale=4)) == pytest.approx(
        steady_time(loaded(tmp_path, entry)), rel=0.03
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"stores": 4}, "at most 3"),
        ({"workers": 100}, "304 tasks"),
        ({"batch": 1}, "no node"),
        ({"ranks_per_host": 2}, "the planner decides"),
        ({"planner": "metis"}, "distdgl"),
        ({"learning_rate": 0.1}, "train: true"),
        ({"needs": {"worker": {"memory": "300GB"}}}, "memory"),
        ({"stragglers": {"rank": 13, "slowdown": 2}}, "0 to 12"),
        (ONE_FLOW | {"workers": 2}, "`samplers` lists 1, and the job has 2"),
        (ONE_FLOW | {"needs": {"worker": {"gpus": 5}}}, "task_hosts.*GPU"),
        ({"graph": "missing.npz"}, "jobs.0..graph: .*missing.npz"),
    ],
)
def test_mistakes_are_explained(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, gnn(**keys))


def test_resources_without_a_gnn_job_are_pointed_out(tmp_path):
    notes = loaded(tmp_path, job("a", "ping", [0, 1], iterations=1), hosts={"h0": {"cpu_speed": 0.5}}).notes
    assert any("`cpu_speed`" in note for note in notes)
