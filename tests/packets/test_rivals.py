"""Each rival's mechanism, seen in the packets or in the times that theory gives."""

import io
import subprocess
from statistics import mean

import pandas
import pytest
from harness import ROOT, Run, goodput, job, run_experiment, trainbed, write_experiment

from trainbed.experiment.config.loading import load

LINKS = {"rate": "1Gbit/s", "delay": "10us", "mtu": 9000}
DUMBBELL = {"kind": "dumbbell", "hosts": 4, **LINKS}
BYTES_A_SECOND = goodput(1e9, 9000) / 8


def sent_by(run, host):
    """The host's data packets in order: time, DSCP, and payload."""
    fields = [
        argument for name in ("frame.time_epoch", "ip.dsfield.dscp", "tcp.len", "tcp.seq") for argument in ("-e", name)
    ]
    wanted = f"ip.src == 10.0.0.{host + 1} && tcp.len > 1000"
    command = ["tshark", "-r", run.folder / f"captures/h{host}.pcapng", "-Y", wanted, "-T", "fields", *fields]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return pandas.read_csv(io.StringIO(text), sep="\t", names=["time", "dscp", "bytes", "seq"]).drop_duplicates("seq")


def bytes_by_queue(packets, gap):
    """For each burst of packets, the payload that went through each queue."""
    bursts = packets.groupby((packets.time.diff() > gap).cumsum())
    return [burst.groupby("dscp").bytes.sum().to_dict() for _, burst in bursts]


def test_pias_demotes_at_its_thresholds_and_resets_when_idle(tmp_path):
    work = job("a", "allreduce", [0, 2], bytes="5MB", compute="20ms", iterations=3)
    keys = {"scheme": "pias", "schemes": {"pias": {"thresholds": ["1MB", "3MB"]}}, "capture": ["h0"]}
    transfers = bytes_by_queue(sent_by(run_experiment(tmp_path, topology=DUMBBELL, jobs=[work], **keys), 0), 0.015)
    assert len(transfers) == 3
    for sizes in transfers:
        # Never early, and late by no more than TCP hands down between two looks.
        assert 1e6 - 1000 <= sizes[0] <= 1e6 + 150e3
        assert 3e6 - 1000 <= sizes[0] + sizes[1] <= 3e6 + 150e3
        assert sum(sizes.values()) == pytest.approx(5e6, rel=0.002)


def test_aalo_demotes_on_the_bytes_of_the_whole_collective(tmp_path):
    work = job("a", "allreduce", range(4), bytes="4MB", compute="20ms", iterations=2)
    parameters = {"first_threshold": "4MB", "factor": 4, "interval": "500us"}
    run = run_experiment(
        tmp_path, topology=DUMBBELL, jobs=[work], scheme="aalo", schemes={"aalo": parameters}, capture=["h0"]
    )
    transfers = bytes_by_queue(sent_by(run, 0), 0.015)
    assert len(transfers) == 2
    for sizes in transfers:
        # Four ranks send 6 MB each, so the thresholds fall at a quarter of 4 and of 16 MB.
        late = (500e-6 + 2 * 250e-6) * BYTES_A_SECOND + 150e3
        assert 0.9e6 <= sizes[0] <= 1e6 + late
        assert 3.9e6 <= sizes[0] + sizes[1] <= 4e6 + late
        assert set(sizes) == {0, 1, 2}


def test_crux_ranks_the_short_job_of_its_example_first(tmp_path):
    """The paper's seconds are 20 ms here. Favouring the short job leaves it at 2 and takes the long one from 4 to 6."""
    unit = 0.02
    size = round(unit * BYTES_A_SECOND / 4) * 4
    jobs = [
        job("long", "allreduce", [0, 2], bytes=f"{2 * size}B", compute="40ms"),
        job("short", "allreduce", [1, 3], bytes=f"{size}B", compute="20ms"),
    ]
    keys = {"topology": DUMBBELL | {"mtu": 4000}, "duration": "900ms", "tcp": {"rto_min": "50ms"}, "jobs": jobs}
    run = run_experiment(tmp_path, scheme="crux", **keys)
    assert run.table("connections").groupby("job").queue.max().to_dict() == {"short": 0, "long": 1}
    assert mean(run.times("short")[4:]) == pytest.approx(2 * unit, rel=0.1)
    assert mean(run.times("long")[2:]) > 4.8 * unit


def overlapping_share(run, after):
    steps = run.table("steps").query("kind == 'allreduce' and rank == 0 and start_s > @after")
    first, second = (steps[steps.job == name] for name in "ab")
    both = sum(
        max(min(a.end_s, b.end_s) - max(a.start_s, b.start_s), 0)
        for a in first.itertuples()
        for b in second.itertuples()
    )
    return both / (second.end_s - second.start_s).sum()


def test_cassini_removes_the_overlap_of_its_example(tmp_path):
    """Periods of 40 and 60 ms that each send for 10. Under DCTCP they start in collision."""
    jobs = [
        job("a", "allreduce", [0, 2], bytes="1MB", compute="30ms", start="20ms", jitter="3%"),
        job("b", "allreduce", [1, 3], bytes="1MB", compute="50ms", jitter="3%"),
    ]
    keys = {"topology": DUMBBELL, "duration": "1.5s", "jobs": jobs}
    cassini, plain = (run_experiment(tmp_path / scheme, scheme=scheme, **keys) for scheme in ("cassini", "dctcp"))
    assert overlapping_share(plain, 0) > 0.1
    assert overlapping_share(cassini, 0.3) < 0.02
    assert mean(cassini.times("a")[7:]) == pytest.approx(0.04, rel=0.05)
    assert mean(cassini.times("b")[5:]) == pytest.approx(0.06, rel=0.05)


@pytest.mark.parametrize("scheme", ["hedera", "crux", "gsched"])
def test_a_hash_collision_is_undone(tmp_path, scheme):
    topology = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 2, **LINKS}
    jobs = [job(name, "bulk", [index, index + 2], bytes="2MB") for index, name in enumerate("ab")]
    keys = {"topology": topology, "duration": "300ms", "jobs": jobs}
    file = write_experiment(tmp_path, **keys)
    spines = lambda seed: {item.paths[0, 1][2] for item in load(file, seed=seed).plan.cluster.jobs.values()}  # noqa: E731
    seed = next(seed for seed in range(1, 50) if len(spines(seed)) == 1)
    run = run_experiment(tmp_path, scheme=scheme, seed=seed, **keys)
    assert max(run.times(name)[0] for name in "ab") > 1.7 * 2e6 / BYTES_A_SECOND
    for name in "ab":
        assert mean(run.times(name)[-5:]) == pytest.approx(2e6 / BYTES_A_SECOND, rel=0.02)
    late = run.table("queues").query("time_s > 0.15").groupby(["port", "queue"]).bytes.agg(lambda b: b.max() - b.min())
    assert min(late[f"s0:{spine}"].sum() for spine in ("s2", "s3")) > 0.95 * 0.15 * 1e9 / 8


@pytest.mark.parametrize("scheme", ["ideal", "pias", "hedera"])
def test_jobs_of_every_kind_arrive_and_end(tmp_path, scheme):
    process = trainbed("run", ROOT / "examples/busy-cluster.yaml", "--scheme", scheme, "--out", tmp_path / "out")
    assert process.returncode == 0, process.stderr
    run = Run(tmp_path / "out", process)
    assert [len(item["iteration_s"]) for item in run.summary["jobs"].values()] == [5, 5, 5, 10, 0]
    assert run.summary["status"] == "ok" and run.summary["jobs"]["storage"]["flows"]["count"] > 50
