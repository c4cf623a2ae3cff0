"""What a release offered and wrote still works. Nothing in released/ may be edited."""

import csv
import json
import shutil

import pytest
from harness import ROOT
from surface import surface

import trainbed
from trainbed.experiment.loading import load

RELEASES = sorted((ROOT / "tests/released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "moved")


def test_no_command_option_name_or_key_is_gone(release):
    offered = set((release / "surface.txt").read_text().splitlines())
    assert {"trainbed run --out", "trainbed.run(settings)", "key jobs.bytes"} <= offered
    assert offered - surface() == set()


def test_its_experiments_give_the_jobs_and_links_that_they_gave(release):
    files = list(release.rglob("experiment.yaml"))
    assert len(files) == 4
    for file in files:
        loaded, summary = load(file), json.loads(file.with_name("summary.json").read_text())
        assert [(job.name, job.iterations) for job in loaded.plan.jobs] == [
            (name, len(job["iteration_s"])) for name, job in summary["jobs"].items()
        ]
        with open(file.with_name("links.csv")) as links:
            written = [(int(row["rate_bit_s"]), int(row["buffer_bytes"])) for row in csv.DictReader(links)]
        assert [(link.settings.rate, link.settings.buffer) for link in loaded.plan.network.links] == written


def test_its_run_opens_whole(release):
    result = trainbed.read_results(release / "run")
    assert result.summary == json.loads((release / "run/summary.json").read_text())
    for table in (release / "run").glob("*.csv"):
        headings, *rows = table.read_text().splitlines()
        frame = result.frame(table.stem)
        assert len(frame) == len(rows) and set(headings.split(",")) <= set(frame.columns)


@pytest.mark.parametrize(("kind", "rows"), [("run", 6), ("compare", 2), ("sweep", 1)])
def test_its_folders_give_their_rows_and_a_report(release, kind, rows):
    assert len(trainbed.read_results(release / kind).frame()) == rows
    assert "Measured on packets" in trainbed.report(release / kind)[0].read_text()
