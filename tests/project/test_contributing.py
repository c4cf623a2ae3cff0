"""The recipes in docs/contributing.md work when they are followed in a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, goodput, job, write_experiment

PAGE = (ROOT / "docs/contributing.md").read_text()
FOLDERS = re.findall(r"^ +trainbed\.\w+ = (\w+)$", (ROOT / "setup.cfg").read_text(), re.MULTILINE)


def follow_recipes(package):
    for path, source in re.findall(r"^```python\n# (\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        (package / path).write_text(source)
    for path, changes in re.findall(r"^```diff\n--- (\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        text = (package / path).read_text()
        for before, added in re.findall(r"^ (.*\n)\+(.*\n)", changes, re.MULTILINE):
            assert text.count(before) == 1
            text = text.replace(before, before + added)
        (package / path).write_text(text)


def test_a_new_kind_runs_under_a_new_scheme_on_a_file_of_a_new_format(tmp_path):
    package = shutil.copytree(ROOT / "cli", tmp_path / "trainbed")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, package / folder)
    follow_recipes(package)
    (tmp_path / "star.dot").write_text("graph {\n" + "".join(f"  h{host} -- s0\n" for host in range(3)) + "}\n")
    file = write_experiment(
        tmp_path,
        topology={"kind": "file", "path": "star.dot", "rate": "1Gbit/s", "mtu": 9000},
        scheme="fewest-ranks",
        jobs=[job("a", "gossip", [0, 1, 2], bytes="10MB", compute="20ms", iterations=3)],
    )
    command = [sys.executable, "-m", "trainbed", "predict", file, "--json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert {queue["queue"] for queue in summary["queues"]} == {0, 1}
    assert summary["jobs"]["a"]["iteration_s"][-1] == pytest.approx(0.02 + 80e6 / goodput(1e9, 9000), rel=0.02)
