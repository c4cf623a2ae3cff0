"""The rate rules on real sockets, by the bytes that the receivers acknowledged."""

import pytest
from gnn_rate_cases import CASES, FLOWS, UNIT, experiment
from harness import run_experiment

from trainbed import api


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_experiment(tmp_path_factory.mktemp("rates"), sample_interval="4ms", **experiment(CASES))


@pytest.mark.parametrize("rule", CASES)
def test_flows_move_at_the_rates_worked_by_hand(run, rule):
    rows = run.table("sockets").query("job == @rule")
    first_end = run.table("steps").query("job == @rule and label == 'features' and kind == 'receive' and end_s > 0.01")
    rows = rows[rows.time_s.between(0.007, first_end.end_s.min() - 0.002)]
    for (source, target), expected in zip(FLOWS, CASES[rule].rates, strict=True):
        first, last = rows[(rows.source == source) & (rows.target == target)].iloc[[0, -1]].itertuples()
        seconds = last.time_s - first.time_s
        burst = 8 * 3000  # paced TCP sends two frames at a time
        moved = 8 * (last.bytes_acked - first.bytes_acked)
        assert seconds > 0.02
        assert moved == pytest.approx(expected * UNIT * seconds, rel=0.04, abs=burst)


def test_paced_flows_build_no_queue(run):
    assert run.total("marks") == run.total("drops") == run.summary["retransmits"] == 0
    assert run.table("queues").groupby("port").backlog_bytes.mean().max() < 10 * 1500
    assert all(entry["verified"] for entry in run.summary["jobs"].values())


@pytest.mark.parametrize("rule", CASES)
def test_the_prediction_is_within_a_tenth(run, rule):
    predicted = api.predict(run.folder.parent / "experiment.yaml").summary["jobs"][rule]["iteration_s"]
    assert predicted == pytest.approx(run.times(rule), rel=0.1)
