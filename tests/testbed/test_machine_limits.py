"""What the machine cannot do is named, with its remedy."""

from pathlib import Path

import pytest
from harness import ROOT, trainbed

from trainbed.testbed.supervision.guest_crash import explain_mapping_limit


def test_the_limit_on_mappings_is_named_if_the_guests_kernel_reaches_it(tmp_path):
    said = "UML ran out of memory on the host side! This can happen due to a memory limitation or vm.max_map_count"
    (tmp_path / "guest.log").write_text(f"<3>{said} has been reached.\n")
    reason = explain_mapping_limit(tmp_path / "guest.log", memory=4096 * 10**6)
    most_mappings = int(Path("/proc/sys/vm/max_map_count").read_text())
    assert int(reason.partition("sudo sysctl vm.max_map_count=")[2]) > max(10**6, most_mappings)


def test_a_machine_that_cannot_run_the_real_clock_is_refused_before_anything_is_made(tmp_path):
    if '"real": {"usable": true' in trainbed("doctor", "--json").stdout:
        pytest.skip("this machine can run the real clock")
    done = trainbed("run", ROOT / "examples/real-clock.yaml", "--out", tmp_path / "out")
    assert done.returncode == 2 and "missing: " in done.stderr and "fix: " in done.stderr
    assert not (tmp_path / "out").exists()
