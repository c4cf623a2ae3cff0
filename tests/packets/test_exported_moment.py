"""A job that a schedule's moment exports runs, with no rival on its links, at the speed that theory gives."""

import pytest
from harness import Run, goodput, trainbed, write_experiment
from moments import as_told

from trainbed.experiment.schedules.export import export_moment
from trainbed.experiment.schedules.moment import find_moment
from trainbed.experiment.schedules.network import pool_network
from trainbed.schedulers.cluster.jobs import make_job

RATE, PASSES, SLOWDOWN, RANKS = 2e9, 2, 1.4, 4
SEGMENT = 2**20


def test_it_takes_its_slowed_passes_and_the_rings_time_on_the_wire(tmp_path):
    wide, partner = make_job("wide", 0, RANKS, 60, model="ncf"), make_job("partner", 0, 1, 600, model="ncf")
    gpus = {"wide": range(RANKS), "partner": [0]}
    moment = find_moment(as_told([wide, partner], gpus, nodes=2, steps={"wide": PASSES}, slowdown=SLOWDOWN))
    network = write_experiment(tmp_path, topology={"kind": "star", "hosts": 2, "rate": f"{RATE:.0f}bit/s"})
    file = export_moment(moment, pool_network(moment.pool, network), tmp_path / "moment.yaml").file
    run = Run(tmp_path / "out", trainbed("run", file, "--out", tmp_path / "out"))
    assert run.summary["status"] == "ok" and list(run.summary["jobs"]) == ["wide"], run.process.stderr

    parts = wide.iteration("V100", RANKS, PASSES)
    on_the_wire = 8 * wide.gradient_bytes * 2 * (RANKS - 1) / RANKS / goodput(RATE, 9000)
    theory = SLOWDOWN * (parts.seconds - parts.communication) + on_the_wire
    assert min(run.times("wide")) == pytest.approx(theory, rel=0.01)
    # Ranks of a host drift apart by one of gloo's segments, and the ring may then wait for the two in flight.
    assert max(run.times("wide")) < 1.01 * theory + 2 * 8 * SEGMENT / goodput(RATE, 9000)
    assumed = run.summary["jobs"]["wide"]["assumed_iteration_s"]
    assert assumed == pytest.approx(SLOWDOWN * parts.seconds, rel=1e-4)
    assert theory > 1.05 * assumed, "the case must tell the network from the assumption"
    assert f"{1000 * assumed:.3f}" in run.process.stdout
