"""The testbed's own faults: kills, a full disk, lack of memory, an endless script, and two runs at once."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
from harness import TRAINBED, Run, descendants, job, live_processes, run_experiment, trainbed, write_experiment
from soak import Kill, soak_anywhere

STAR = {"kind": "star", "hosts": 2, "rate": "1Gbit/s"}
ENDLESS = [job("a", "bulk", [0, 1], bytes="1MB", iterations=10**6)]
# benchmarks/soak.py has every victim at both moments on both clocks.
KILLS = {
    "virtual": {
        "start-up": ("ovsdb-server", "rank-h1", "guest", "SIGTERM"),
        "midway": ("SIGKILL", "controller", "ovs-vswitchd", "agent-h0", "supervisor", "SIGINT"),
    },
    "real": {"start-up": ("controller", "supervisor"), "midway": ("SIGKILL", "ovs-vswitchd", "rank-h1")},
}


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)


@pytest.mark.parametrize("clock", KILLS)
def test_a_killed_run_says_why_keeps_its_results_leaves_nothing_and_spares_decoys(clock):
    kills = [Kill(victim, moment, "bulk", 1) for moment, victims in KILLS[clock].items() for victim in victims]
    rows = soak_anywhere(kills, clock)
    assert not any(row["faults"] for row in rows), "\n".join(map(str, rows))
    assert [row["victim"] for row in rows] == [*(kill.victim for kill in kills), "none"]


@pytest.mark.parametrize("full", ["out", "state"])
def test_a_full_disk_is_named_and_the_measurements_stay(tmp_path, guest_kernel, full):
    private = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c"]
    if subprocess.run([*private, "mount -t tmpfs tmpfs /run"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    file = write_experiment(tmp_path, topology=STAR, jobs=ENDLESS)
    script = f"""
    mkdir disk && mount -t tmpfs -o size=20m tmpfs disk && mount -t tmpfs -o size=20m tmpfs /run
    {shlex.join([TRAINBED, "run", str(file), "--out", "disk/out"])} & run=$!
    until grep -qs a,1,h1,3,iteration disk/out/steps.csv; do sleep 0.1; kill -0 $run || exit; done
    while kill -0 $run; do cat /dev/zero >> {"disk" if full == "out" else "/run"}/filler; sleep 0.01; done 2>/dev/null
    wait $run; status=$?
    cp -r disk/out out; exit $status
    """
    environment = os.environ | {"TRAINBED_CACHE": str(guest_kernel.parent.parent)}
    done = subprocess.run(
        [*private, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    run = Run(tmp_path / "out", done)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    place = tmp_path / "disk/out" if full == "out" else "/run/trainbed"
    assert run.summary["status"] == "failed" and run.summary["reason"].startswith(f"the disk that holds {place}")
    assert run.summary["reason"] in done.stderr
    assert run.times("a")[1:4] == pytest.approx([0.00806] * 3, rel=0.01)


def test_a_part_that_exhausts_the_guests_memory_is_named(tmp_path):
    source = """
    class Mine(Scheme):
        def prepare(self):
            yield SetTimer(0.05)

        def on_timer(self, event):
            hoard = []
            while True:
                hoard.append(b"x" * 10**7)
    """
    run = run_experiment(tmp_path, "failed", topology=STAR, jobs=ENDLESS, scheme_source=source)
    assert run.summary["reason"].startswith("memory ran out, and the controller was killed by SIGKILL.")
    assert "Out of memory" in (run.folder / "logs/guest.log").read_text()
    assert len(run.times("a")) == 6


def test_the_watchdog_ends_a_script_that_spins_and_names_it(tmp_path):
    work = [job("mine", "command", [0, 1], command=["sh", "-c", "while :; do :; done"], compute="1ms")]
    run = run_experiment(tmp_path, "failed", topology=STAR, jobs=work, env=os.environ | {"TRAINBED_WATCHDOG_S": "12"})
    assert "12 s of wall time" in run.summary["reason"]
    assert "endless loop in the script of job 'mine'" in run.summary["reason"]


def test_runs_that_start_together_get_their_own_folders_and_equal_times(tmp_path):
    work = [job(name, "bulk", [host, 2], bytes="1MB", iterations=5) for host, name in enumerate("ab")]
    file = write_experiment(tmp_path, topology=STAR | {"hosts": 3}, jobs=work)
    code = "import time, trainbed; time.strftime = lambda *_: 'same-second'; trainbed.run('experiment.yaml')"
    runs = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) for _ in range(2)]
    first = tmp_path / "results/experiment-same-second"
    wait_for((first / "logs").exists, runs[0])
    intruder = trainbed("run", file, "--out", first, "--overwrite")
    assert [run.wait(600) for run in runs] == [0, 0]
    assert intruder.returncode == 2 and "in use by another run" in intruder.stderr
    one, other = (json.loads(path.read_text()) for path in (tmp_path / "results").glob("*/summary.json"))
    assert one["status"] == other["status"] == "ok"
    assert one["jobs"] == other["jobs"] and one["queues"] == other["queues"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_kernel_build_leaves_no_process_and_no_kernel(tmp_path, number):
    file = write_experiment(tmp_path, topology=STAR, jobs=ENDLESS)
    cache = tmp_path / "cache"
    environment = os.environ | {"TRAINBED_CACHE": str(cache)}
    if "the source of Linux" in trainbed("doctor", env=environment).stdout.partition("missing")[2]:
        pytest.skip("the kernel's source is not here")
    command = [TRAINBED, "run", file]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: any(cache.glob("guest-kernel-build/*")), process)
        started = descendants(process.pid)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    deadline = time.monotonic() + 5  # unpacking takes longer, so a survivor would be seen
    while started & set(live_processes()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(started) >= 2 and not started & set(live_processes())
    if number == signal.SIGKILL:
        assert "guest-kernel-build" in trainbed("clean", env=environment).stdout
    else:
        assert process.returncode == 1 and errors.endswith("trainbed: stopped by SIGTERM.\n")
        assert not (tmp_path / "results").exists()
    assert {path.name for path in cache.iterdir()} == {"build.lock", "build.log"}
