"""Every background flow has a connection of its own: against slow start, PIAS's rule, a capture and the model."""

import json

import pandas
import pytest
from harness import goodput, job, run_experiment, trainbed

SHORT, LONG, THRESHOLD = 20_000, 2_000_000, 400_000
RATE = goodput(1e9, 9000) / 8
ROUND_TRIP = 0.02  # between the leaves
TWO_WINDOWS = 25 * (9000 - 52)  # 10 segments go in the first round trip, and the rest in the second
MIXED = [[f"{SHORT}B", "0%"], [f"{SHORT}B", "90%"], [f"{LONG}B", "90%"], [f"{LONG}B", "100%"]]
EXPERIMENT = {
    "topology": {
        "kind": "leaf-spine",
        "leaves": 2,
        "spines": 3,
        "hosts_per_leaf": 3,
        "rate": "1Gbit/s",
        "uplink": {"delay": "5ms"},
    },
    "hosts": {"h5": {"loss": "5%"}},
    "scheme": "pias",
    "schemes": {"pias": {"thresholds": [f"{THRESHOLD}B"]}},
    "duration": "200ms",
    "capture": ["h2"],
    "jobs": [
        job("mixed", "background", [0, 1], load="40%", size_cdf=MIXED),
        job("far", "background", [2, 3], load="5%", bytes=f"{TWO_WINDOWS}B"),
        job("lossy", "background", [4, 5], load="1Mbit/s", bytes="500B"),
    ],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """No two jobs share a link."""
    return run_experiment(tmp_path_factory.mktemp("flows"), **EXPERIMENT)


def test_every_flow_starts_from_the_initial_window_and_pays_no_handshake(run):
    times = run.table("flows").query("job == 'far' and finished").fct_s
    # An inherited window would take half a round trip, and a handshake would add a whole one.
    assert len(times) >= 5 and times.between(1.5 * ROUND_TRIP, 2.1 * ROUND_TRIP).all()


def test_a_lost_handshake_delays_no_flow(run):
    flows = run.table("flows").query("job == 'lossy'")
    assert len(flows) > 60 and not flows.waited.any()
    assert flows.fct_s.median() < 0.001 and flows[flows.start_s < 0.1].finished.all()


def test_under_pias_a_short_flow_overtakes_a_long_one_of_its_pair(run):
    flows = run.table("flows").query("job == 'mixed' and finished")
    short, long = flows[flows.bytes == SHORT], flows[flows.bytes == LONG]
    overtaking = [
        flow.fct_s
        for flow in short.itertuples()
        if ((long.source == flow.source) & (long.start_s + 0.005 < flow.start_s) & (long.end_s > flow.end_s)).any()
    ]
    assert len(overtaking) > 5 and pandas.Series(overtaking).median() < 3 * SHORT / RATE
    sockets = run.table("connections").query("job == 'mixed'")
    assert set(sockets[sockets.bytes_acked == SHORT + 1].queue) == {0}
    assert set(sockets[sockets.bytes_acked == LONG + 1].queue) == {1}


def test_every_connection_is_in_the_tables_and_on_its_path(run):
    flows, sockets = run.table("flows").query("job == 'far'"), run.table("connections").query("job == 'far'")
    assert len(sockets) == 2 * len(flows) and set(sockets.congestion_control) == {"dctcp"}
    sampled = run.table("sockets").query("job == 'far'").groupby("source").bytes_acked.max()
    assert sampled.sum() == sockets.bytes_acked.sum() - 2 * len(flows)  # the SYN, and the receiver's greeting
    assert sampled.sum() >= TWO_WINDOWS * (flows.end_s < 0.2 - ROUND_TRIP).sum() > 0
    uplinks = {":".join(path.split()[1:3]) for path in sockets.ecmp_path}
    used = {queue["port"] for queue in run.summary["queues"] if queue["packets"]}
    assert {port for port in used if port[:4] in ("s0:s", "s1:s")} == uplinks


def test_a_capture_knows_whose_every_packet_is(run):
    rows = json.loads(trainbed("recount", run.folder / "captures/h2.pcapng", "--json").stdout)["rows"]
    assert {row["job"] for row in rows} == {"far"}
    arrived = sum(row["payload_bytes"] for row in rows if row["port"] == "s0:h2")
    flows = run.table("flows").query("job == 'far' and target == 0")
    assert flows[flows.finished].bytes.sum() <= arrived < flows.bytes.sum() + 100  # greetings


def test_the_model_predicts_the_same_times(run, tmp_path):
    trainbed("predict", run.folder / "experiment.yaml", "--out", tmp_path / "model")
    tables = run.table("flows"), pandas.read_csv(tmp_path / "model/flows.csv")
    for size, tolerance in (LONG, 0.1), (TWO_WINDOWS, 0.25):
        measured, predicted = (table[table.bytes == size].fct_s.mean() for table in tables)
        assert predicted == pytest.approx(measured, rel=tolerance)


def test_a_run_repeats_exactly(run, tmp_path):
    again = run_experiment(tmp_path, new_process=True, **EXPERIMENT)
    for name in "flows.csv", "connections.csv", "sockets.csv":
        assert (again.folder / name).read_text() == (run.folder / name).read_text()
