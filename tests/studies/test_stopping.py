"""Signals that must wait, and children that must not outlive a killed parent."""

import json
import signal
import subprocess
import sys
import time

import pytest
from harness import TRAINBED, descendants, live_processes

from trainbed.studies.batch.records import is_to_run
from trainbed.system.interrupts import signals_held


@pytest.fixture
def ctrl_c_raises():
    """A shell starts its background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_a_held_signal_acts_after_the_block_and_never_hides_its_error(ctrl_c_raises):
    steps = []
    with pytest.raises(KeyboardInterrupt), signals_held():
        signal.raise_signal(signal.SIGINT)
        steps.append("saved")
    assert steps == ["saved"]
    with pytest.raises(ZeroDivisionError), signals_held():
        signal.raise_signal(signal.SIGINT)
        steps.append(1 / 0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


SLEEPERS = "sleep 1000 & sleep 1000 & touch started; wait"
TETHER = "from trainbed.system.commands import tethered\nwith tethered(['sh', '-c', {!r}]) as child: child.wait()"


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", TETHER.format(SLEEPERS)],
        [TRAINBED, "profile", "--ranks", "2", "--out", "p.json", "--", "sh", "-c", SLEEPERS],
    ],
    ids=["tethered", "profile"],
)
def test_grandchildren_end_with_a_parent_that_is_killed_outright(tmp_path, command):
    with subprocess.Popen(command, cwd=tmp_path) as parent:
        while not (tmp_path / "started").exists():
            assert parent.poll() is None
            time.sleep(0.02)
        started = descendants(parent.pid)
        parent.kill()
    deadline = time.monotonic() + 30
    while started & set(live_processes()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert len(started) >= 3 and not started & set(live_processes())


@pytest.mark.parametrize(("reason", "again"), [("the disk is full (No space left on device)", True), ("a bug", False)])
def test_a_batch_resumes_with_the_points_that_a_full_disk_failed(tmp_path, reason, again):
    (tmp_path / "summary.json").write_text(json.dumps({"status": "failed", "reason": reason, "jobs": {}}))
    assert is_to_run(tmp_path, retry_failed=False) == again
