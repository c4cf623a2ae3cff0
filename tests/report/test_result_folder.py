import errno
import json

import pytest
from harness import ROOT, trainbed

from trainbed.core.tables import TableWriter, read_table
from trainbed.report.folder import summary_file
from trainbed.report.folder.summary_file import SummaryFile, padded
from trainbed.testbed.workspace import open_workspace

EXAMPLE = ROOT / "examples/priority.yaml"
SUMMARY = json.dumps({"format": 1, "status": "ok", "jobs": {}})


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("summary.json", [], "--overwrite"),
        ("paper.tex", [], "not empty"),
        ("paper.tex", ["--overwrite"], "not empty"),
    ],
)
def test_an_existing_folder_is_not_overwritten(tmp_path, name, flags, words):
    (tmp_path / name).write_text(SUMMARY)
    done = trainbed("run", EXAMPLE, "--out", tmp_path, *flags)
    assert done.returncode == 2 and words in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, SUMMARY)]


def test_tables_keep_text_as_text_and_survive_a_cut(tmp_path):
    names = ["=1+1", "'quoted", 'a,"b"', "-x"]
    TableWriter(tmp_path / "t.csv", ["job", "n"]).add((name, -1) for name in names)
    assert "\n'=1+1,-1\n" in (tmp_path / "t.csv").read_text()
    with open(tmp_path / "t.csv", "a") as file:
        file.write("half,1")
    assert [row["job"] for row in read_table(tmp_path / "t.csv")] == names


def test_clean_removes_a_dead_runs_state_and_not_a_live_ones():
    with open_workspace() as live:
        dead = live.path.with_name(f"{live.path.name}-dead")
        (dead / "scratch").mkdir(parents=True)
        assert [trainbed("clean").returncode for _ in range(2)] == [0, 0]
        assert live.path.exists() and not dead.exists()
    assert not live.path.exists()


@pytest.mark.parametrize(("iterations", "status"), [(100, "ok"), (100_000, "failed")])
def test_on_a_full_disk_the_summary_takes_the_room_that_was_held_for_it(tmp_path, monkeypatch, iterations, status):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = SummaryFile(tmp_path / "summary.json")
    (tmp_path / "summary.json").write_text(padded(json.loads(SUMMARY) | {"status": "interrupted"}))
    held = (tmp_path / "summary.json").stat().st_size
    monkeypatch.setattr(summary_file, "write_json", no_room)
    written = file.write(json.loads(SUMMARY) | {"jobs": {"a": {"iteration_s": [0.125] * iterations}}})
    assert json.loads((tmp_path / "summary.json").read_text()) == written and written["status"] == status
    assert len(written["jobs"]["a"]["iteration_s"]) == (iterations if status == "ok" else 0)
    assert (tmp_path / "summary.json").stat().st_size <= held
