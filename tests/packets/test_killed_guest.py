"""What the machine does to a guest is not blamed on a program in it, nor on Trainbed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness import TRAINBED, Run, job, live_processes, run_experiment, write_experiment
from memory_cgroup import limited_to
from saboteur import has_iterations

STAR = {"kind": "star", "hosts": 2, "rate": "1Gbit/s"}
ENDLESS = [job("a", "bulk", [0, 1], bytes="100kB", iterations=10**6)]
MOST_MAPPINGS = int(Path("/proc/sys/vm/max_map_count").read_text())
# Pages with gaps between them cannot share a mapping.
SCATTER = f"""
import mmap, os
if os.environ["RANK"] == "0":
    memory = mmap.mmap(-1, {MOST_MAPPINGS + 5000} * 8192, mmap.MAP_PRIVATE)
    pages = range(0, len(memory), 8192)
    for at in pages:
        memory[at] = at // 8192 % 251
    # Each pass is over more pages than can be mapped at once. A child's writes must stay its own.
    if not os.fork():
        for at in pages:
            memory[at] += 1
        os._exit(0)
    assert os.wait()[1] == 0
    print(all(memory[at] == at // 8192 % 251 for at in pages))
"""
HOARD = """
import os, time
for _ in range(3):
    os.fork()
hoard = b"x" * 10**8
time.sleep(1)
"""


def script(source):
    return [job("a", "command", [0, 0], command=[sys.executable, "-c", source], compute="1ms")]


def children(pid):
    return [child for child, (parent, _) in live_processes().items() if parent == pid]


def guest_processes(trainbed):
    """The kernel, and the processes behind its programs, oldest first."""
    for kernel in children(trainbed):
        if programs := children(kernel):
            return kernel, programs
    return None, []


@pytest.mark.parametrize(
    ("victims", "moment", "name"),
    [
        ("newest", "midway", "SIGKILL"),
        ("programs", "midway", "SIGTERM"),
        ("programs", "start-up", "SIGKILL"),
        ("kernel", "start-up", "SIGKILL"),
        ("kernel", "start-up", "SIGTERM"),
    ],
)
def test_a_guest_that_is_killed_from_outside_says_so(tmp_path, victims, moment, name):
    file, out = write_experiment(tmp_path, topology=STAR, jobs=ENDLESS), tmp_path / "out"
    with subprocess.Popen([TRAINBED, "run", file, "--out", out], stderr=subprocess.PIPE, text=True) as process:
        try:
            programs = []
            while len(programs) < 2 or (moment == "midway" and not has_iterations(out / "steps.csv")):
                assert process.poll() is None
                time.sleep(0.05)
                kernel, programs = guest_processes(process.pid)
            for pid in {"kernel": [kernel], "programs": programs, "newest": programs[-1:]}[victims]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.Signals[name])
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    summary = Run(out, process).summary
    assert (process.returncode, summary["status"]) == (1, "failed")
    assert f"guest was killed by {name}" in summary["reason"] in errors
    assert "from outside the run" in errors and "SIGSEGV" not in errors and "fault" not in summary["reason"]


def test_a_kill_at_a_cgroups_limit_names_the_limit(tmp_path):
    file = write_experiment(tmp_path, topology=STAR, jobs=script(HOARD))
    with limited_to(1_100_000_000) as prefix:
        command = [*prefix, TRAINBED, "run", file, "--out", tmp_path / "out"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    reason = Run(tmp_path / "out", done).summary["reason"]
    assert "out-of-memory killer" in reason and "limited to 1.1 GB" in reason and reason in done.stderr


@pytest.mark.skipif(MOST_MAPPINGS > 100_000, reason="reaching this machine's limit would take too much memory")
def test_a_script_with_more_mappings_than_the_machine_allows_runs_on(tmp_path):
    run = run_experiment(tmp_path, topology=STAR, jobs=script(SCATTER))
    assert (run.folder / "logs/a.rank0.log").read_text() == "True\n"


def test_a_true_segmentation_fault_is_the_scripts(tmp_path):
    run = run_experiment(tmp_path, "failed", topology=STAR, jobs=script("import ctypes; ctypes.string_at(8)"))
    assert "was killed by SIGSEGV. Its output is in logs/a.rank" in run.summary["reason"]
