"""Parallel cables and hosts with two links, in one run whose cases follow one another.

h0 and h1 reach h2 and h3 over two unequal cables. h0 and h4 also share the switch s2, as GPUs share an NVSwitch. h5 has
two cables to one switch.
"""

from statistics import mean

import pytest
from harness import goodput, job, run_experiment

import trainbed

LINKS = [
    *(["h0", "s0"], ["h1", "s0"], ["h2", "s1"], ["h3", "s1"], ["h4", "s1"], ["h5", "s0"]),
    {"between": ["s0", "s1"], "rate": "200Mbit/s"},
    {"between": ["s1", "s0"], "rate": "400Mbit/s", "delay": "200us"},
    {"between": ["h0", "s2"], "rate": "2Gbit/s"},
    {"between": ["h4", "s2"], "rate": "2Gbit/s"},
    {"between": ["h5", "s0"], "rate": "500Mbit/s"},
]
TOPOLOGY = {"kind": "file", "rate": "1Gbit/s", "delay": "10us", "mtu": 9000, "links": LINKS}
TOPOLOGY |= {"hosts": [f"h{number}" for number in range(6)], "switches": ["s0", "s1", "s2"]}
SCHEME = """
class Mine(Scheme):
    congestion_control, ecn = "dctcp", True

    def prepare(self):
        for name, port in ("slow", "s0:s1"), ("fast", "s0:s1#2"), ("narrow", "s0:h5#2"):
            paths = self.cluster.paths(*self.cluster.jobs[name].hosts)
            yield SetPath(name, 0, 1, next(path for path in paths if port in port_names(path)))
"""
# Each fills one port for a tenth of a second or more. The first three run at once, and two of them from h0.
CASES = {"slow": ("s0:s1", 2e8, 3e6), "fast": ("s0:s1#2", 4e8, 6e6), "inside": ("h0:s2", 2e9, 30e6)}
CASES |= {"narrow": ("s0:h5#2", 5e8, 7e6)}
ENDS = {"slow": [1, 2], "fast": [0, 3], "inside": [0, 4], "narrow": [1, 5]}
JOBS = [job(name, "bulk", ENDS[name], bytes=f"{size:.0f}B", iterations=1) for name, (_, _, size) in CASES.items()]
JOBS[-1]["start"] = "200ms"
JOBS += [job("ring", "allreduce", [0, 4], bytes="8MB", iterations=2, start="400ms")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"topology": TOPOLOGY, "jobs": JOBS, "capture": ["s0:s1#2"]}
    return run_experiment(tmp_path_factory.mktemp("links"), scheme_source=SCHEME, **keys)


@pytest.mark.parametrize("name", CASES)
def test_a_connection_fills_its_own_cable_and_no_other(run, name):
    port, rate, size = CASES[name]
    assert run.times(name) == pytest.approx([8 * size / goodput(rate, 9000)], rel=0.03)
    payload = size + 2 * 8e6 * (name == "inside")
    assert run.queue(port)["bytes"] == pytest.approx(payload * 9014 / 8948, rel=0.02)


def test_gloo_takes_the_second_link_of_both_hosts(run):
    assert run.summary["jobs"]["ring"]["verified"]
    assert 1 <= mean(run.times("ring")) / (8 * 8e6 / goodput(2e9, 9000)) < 1.25
    assert run.queue("h4:s2")["bytes"] > 2 * 8e6 and run.queue("h4:s1")["bytes"] == 0


def test_the_prediction_agrees(run):
    predicted = trainbed.predict(run.folder / "experiment.yaml").summary
    for name, entry in predicted["jobs"].items():
        assert mean(entry["iteration_s"]) == pytest.approx(mean(run.times(name)), rel=0.1 if name == "ring" else 0.03)
    sent = {queue["port"]: queue["bytes"] for queue in predicted["queues"]}
    for port, _, _ in CASES.values():
        assert sent[port] == pytest.approx(run.queue(port)["bytes"], rel=0.02)


def test_the_capture_and_the_report_tell_the_cables_apart(run):
    capture = (run.folder / "captures/s0-s1#2.pcapng").read_bytes()
    assert b"s0:s1#2" in capture and b"fast" in capture
    assert '"s0:s1#2"' in (run.folder / "report.html").read_text()
