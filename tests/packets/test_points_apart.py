"""Points of a sweep share no files, leak no credentials, and run again when what they read has changed."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import job, trainbed, write_experiment

SCRIPT = """
import os, sys
assert sys.argv[1:] == ["--token", "made-up-" + "one"] and os.environ["HF_TOKEN"] == "made-up-" + "two"
print(sys.argv, os.environ, os.path.exists(sys.argv[2]))
if os.environ["RANK"] == "0":
    print("found", sorted(os.listdir("out")), os.path.exists("../in-tmp"), open("settings.txt").read())
    for name in "out/last.ckpt", "out/progress", "../in-tmp":
        open(name, "w").write("the point's")
"""
SCHEME = """
from pathlib import Path

class Mine(Scheme):
    def prepare(self):
        Path(__file__).with_name("table.txt").read_text()
        return []
"""


@pytest.fixture(scope="module")
def sweeps(folder_in_tmp):
    folder = folder_in_tmp / "project"
    command = [sys.executable, "train.py", "--token", "made-up-one"]
    script = job("a", "command", [0, 0], command=command, env={"HF_TOKEN": "made-up-two"})
    file = write_experiment(folder, SCHEME, topology={"kind": "star", "hosts": 2}, jobs=[script])
    (folder / "out").mkdir()
    for name, text in {"train.py": SCRIPT, "settings.txt": "1", "table.txt": "1", "out/last.ckpt": "mine"}.items():
        (folder / name).write_text(text)

    def sweep():
        environment = os.environ | {"OTHER_API_KEY": "made-up-three"}
        done = trainbed("sweep", file, "--json", cwd=folder, env=environment)
        result = json.loads(done.stdout)
        assert set(result["statuses"]) <= {"ok", "untrustworthy"}, done.stderr
        logs = [(folder / point["folder"] / "logs/a.rank0.log").read_text() for point in result["points"]]
        return SimpleNamespace(**result, found=[log.splitlines()[-1] for log in logs], said=done.stdout + done.stderr)

    first = sweep()
    (folder / "unread.txt").touch()
    unchanged = sweep()
    (folder / "settings.txt").write_text("2")
    return SimpleNamespace(folder=folder, first=first, unchanged=unchanged, edited=sweep())


def test_no_point_sees_or_replaces_a_checkpoint(sweeps):
    assert sweeps.first.found == ["found [] False 1"]
    assert sweeps.edited.found[0].startswith("found [] False")
    assert {path.name: path.read_text() for path in (sweeps.folder / "out").iterdir()} == {"last.ckpt": "mine"}
    for point in sweeps.first.points:
        assert (sweeps.folder / point["folder"] / "written/project/out/last.ckpt").read_text() == "the point's"


def test_only_a_change_to_what_was_read_runs_a_point_again(sweeps):
    assert (sweeps.unchanged.reused, sweeps.edited.reused) == (1, 0)
    assert sweeps.edited.found == ["found [] False 2"]


def test_what_the_scheme_read_in_the_guest_is_an_input(sweeps):
    inputs = json.loads((sweeps.folder / sweeps.edited.points[0]["folder"] / "inputs.json").read_text())
    read = set(filter(Path.exists, map(Path, inputs["files"]["file"])))
    assert read == {sweeps.folder / name for name in ("train.py", "settings.txt", "table.txt")}


def test_no_file_of_the_sweep_holds_a_credential(sweeps):
    files = [path for path in (sweeps.folder / "results").rglob("*") if path.is_file()]
    assert any(b"'--token', '***'" in path.read_bytes() for path in files)
    assert [path for path in files if b"made-up" in path.read_bytes()] == []
    assert "made-up" not in sweeps.first.said
