"""What happens when flows meet: fairness, ECN, priorities and weights."""

from statistics import mean

import pytest
from harness import jain_index, job, run_experiment

DUMBBELL = {"kind": "dumbbell", "hosts": 4, "rate": "100Mbit/s", "mtu": 1500}
TWO_FLOWS = [job("a", "bulk", [0, 2], bytes="500kB"), job("b", "bulk", [1, 3], bytes="500kB")]


@pytest.mark.parametrize("scheme", ["reno", "cubic", "dctcp"])
def test_equal_flows_share_fairly(tmp_path, scheme):
    run = run_experiment(tmp_path, topology=DUMBBELL, scheme=scheme, duration="15s", jobs=TWO_FLOWS)
    assert jain_index([run.queue(port)["bytes"] for port in ("s1:h2", "s1:h3")]) >= 0.9
    assert run.throughput("s0:s1", 1, 15) == pytest.approx(1e8, rel=0.01)
    assert set(run.table("connections").congestion_control) == {scheme}
    marks, drops = run.total("marks"), run.total("drops")
    assert (marks > 0, drops > 0) == ((True, False) if scheme == "dctcp" else (False, True))


def test_bbr_fills_the_link_without_filling_the_buffer(tmp_path):
    topology = DUMBBELL | {"rate": "1Gbit/s", "buffer": "2MB", "bottleneck": {"rate": "100Mbit/s", "delay": "5ms"}}
    run = run_experiment(tmp_path, topology=topology, scheme="bbr", duration="3s", jobs=TWO_FLOWS[:1])
    assert run.throughput("s0:s1", 1, 3) > 0.95e8
    assert run.samples("s0:s1", 1, 3).backlog_bytes.median() < 125_000  # one round trip's worth


@pytest.mark.parametrize("packets", [20, 80])
def test_the_dctcp_queue_follows_the_threshold(tmp_path, packets):
    run = run_experiment(tmp_path, topology=DUMBBELL | {"ecn": f"{packets * 1500}B"}, duration="3s", jobs=TWO_FLOWS)
    assert run.samples("s0:s1", 1, 3).backlog_packets.median() == pytest.approx(packets, abs=3)
    assert run.total("drops") == 0


@pytest.mark.parametrize(("winner", "loser"), [("a", "b"), ("b", "a")])
def test_the_job_with_priority_is_as_fast_as_alone(tmp_path, winner, loser):
    work = {"bytes": "10MB", "compute": "1ms", "iterations": 4}
    run = run_experiment(
        tmp_path,
        topology={"kind": "dumbbell", "hosts": 4},
        scheme="priority",
        jobs=[
            job("a", "allreduce", [0, 2], priority=0 if winner == "a" else 3, **work),
            job("b", "allreduce", [1, 3], priority=0 if winner == "b" else 3, **work),
            job("alone", "allreduce", [0, 2], start="1s", **work),
        ],
    )
    assert mean(run.times(winner)) == pytest.approx(mean(run.times("alone")), rel=0.05)
    assert sum(run.times(loser)) > 1.5 * sum(run.times(winner))


def test_priority_also_orders_a_hosts_own_queue(tmp_path):
    run = run_experiment(
        tmp_path,
        topology={"kind": "star", "hosts": 3, "rate": "1Gbit/s"},
        scheme="priority",
        jobs=[job(name, "bulk", [0, 1 + n], bytes="20MB", iterations=1, priority=n) for n, name in enumerate("ab")],
    )
    assert run.times("a") + run.times("b") == pytest.approx([0.161, 0.322], rel=0.02)


def test_eight_priorities_are_served_in_order_each_by_its_own_queue(tmp_path):
    run = run_experiment(
        tmp_path,
        topology={"kind": "star", "hosts": 9, "rate": "1Gbit/s"},
        scheme="priority",
        tcp={"rto_min": "1s"},
        jobs=[job(f"p{n}", "bulk", [n, 8], bytes=f"{5 + n}MB", iterations=1, priority=n) for n in range(8)],
    )
    for n in range(8):
        assert run.queue("s0:h8", n)["bytes"] == pytest.approx((5 + n) * 1e6 * 9014 / 8948, rel=0.001)
        assert run.times(f"p{n}")[0] == pytest.approx(sum(range(5, 6 + n)) * 8.06e-3, rel=0.03)
