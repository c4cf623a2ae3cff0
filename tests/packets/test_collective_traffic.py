"""Each collective's bytes on the wire, against what gloo's algorithm for it should send."""

import json
import subprocess

import pytest
from harness import SELDOM, goodput, job, run_experiment, trainbed

SIZE, ITERATIONS, COMPUTE = 3_000_000, 3, 0.001
HOSTS = {"gather": range(3), "scatter": range(16, 20), "all": range(3, 6), "tree": range(6, 11), "ps": range(11, 16)}
# Payload an iteration, by source and target rank.
EXPECTED = {
    "gather": {(rank, (rank + 1) % 3): SIZE * 2 / 3 for rank in range(3)},
    "scatter": {(rank, (rank - 1) % 4): 2 * SIZE * 3 / 4 for rank in range(4)},  # an all-reduce's; NCCL sends half
    "all": {(source, target): SIZE / 3 for source in range(3) for target in range(3) if source != target},
    "tree": dict.fromkeys([(1, 2), (1, 3), (1, 0), (2, 4)], SIZE),  # 1, 2 and 4 on from the root, and 2 on from there
    "ps": {
        pair: SIZE / 2 for server in (0, 1) for worker in (2, 3, 4) for pair in ((server, worker), (worker, server))
    },
}
# What must cross the busiest card one after another, in tensors.
LEAST = {"gather": 2 / 3, "scatter": 6 / 4, "all": 2 / 3, "tree": 3, "ps": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"bytes": f"{SIZE}B", "compute": f"{COMPUTE}s", "iterations": ITERATIONS}
    return run_experiment(
        tmp_path_factory.mktemp("collectives"),
        topology={"kind": "star", "hosts": 20, "rate": "10Gbit/s", "mtu": 9000},
        schemes={"dctcp": {"paced": False}},
        capture=["h0", "h3", "h6"],
        sample_interval=SELDOM,
        jobs=[
            job("gather", "all-gather", HOSTS["gather"], dtype="fp16", **keys),
            job("scatter", "reduce_scatter", HOSTS["scatter"], dtype="bf16", **keys),
            job("all", "all-to-all", HOSTS["all"], **keys),
            job("tree", "broadcast", HOSTS["tree"], root=1, **keys),
            job("ps", "parameter-server", HOSTS["ps"], servers=2, **keys),
        ],
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_each_connection_carries_its_payload_and_no_more_than_headers(run, name):
    assert run.summary["jobs"][name]["verified"] is True
    rows = run.table("connections")
    acked = {(row.source, row.target): row.bytes_acked for row in rows[rows.job == name].itertuples()}
    assert acked.keys() == {pair for a, b in EXPECTED[name] for pair in ((a, b), (b, a))}
    for pair, size in acked.items():
        assert size == pytest.approx(ITERATIONS * EXPECTED[name].get(pair, 0), abs=0.002 * SIZE), pair


@pytest.mark.parametrize("name", EXPECTED)
def test_the_switch_hands_each_host_what_it_should_receive(run, name):
    for rank, host in enumerate(HOSTS[name]):
        received, sent = (sum(size for pair, size in EXPECTED[name].items() if pair[end] == rank) for end in (1, 0))
        extra = run.queue(f"s0:h{host}")["bytes"] - ITERATIONS * received
        assert 0 <= extra <= 0.01 * ITERATIONS * (received + sent), rank


def test_neither_packets_nor_the_model_beat_the_wire_and_the_model_is_near(run):
    predicted = json.loads(trainbed("predict", run.folder.parent / "experiment.yaml", "--json").stdout)["jobs"]
    for name, tensors in LEAST.items():
        measured, modelled = sum(run.times(name)), sum(predicted[name]["iteration_s"])
        # A broadcast's root computes while its last bytes leave, so only the first compute is sure to add.
        least = COMPUTE + ITERATIONS * 8 * tensors * SIZE / goodput(10e9, 9000)
        assert least < modelled < 1.1 * measured and least < measured, name
        assert modelled == pytest.approx(measured, rel=0.15), name


@pytest.mark.parametrize(("host", "operation"), [("h0", "allgather"), ("h3", "alltoall"), ("h6", "broadcast")])
def test_wireshark_names_the_operation(run, host, operation):
    folder = run.folder / "captures"
    command = ["tshark", "-X", f"lua_script:{folder / 'trainbed.lua'}", "-r", folder / f"{host}.pcapng"]
    command += ["-Y", "gloo.operation && !trainbed.setup", "-T", "fields", "-e", "gloo.operation"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(output.replace(",", " ").split()) == {operation}
