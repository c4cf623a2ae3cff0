"""What a release offered and wrote still works. Nothing in released/ may be edited."""

import csv
import json
import shutil

import pandas
import pytest
from harness import ROOT
from surface import surface

import trainbed
from trainbed.experiment.config.loading import load
from trainbed.report.run_findings import findings_of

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


@pytest.mark.parametrize("kind", ["compare", "sweep"])
def test_its_batches_keep_every_cell_and_every_note(release, kind):
    result, saved = trainbed.read_results(release / kind), pandas.read_csv(release / kind / f"{kind}.csv")
    frame, saved = result.frame(), saved.drop(columns="reason")
    pandas.testing.assert_frame_equal(frame[saved.columns], saved, check_dtype=False)
    assert result.status == "ok" and set(frame.overall_status) == {"ok"} and frame.counted.all()
    notes = trainbed.read_results(result.points[0]["folder"]).summary["notes"]
    assert notes and {*notes, *getattr(result, "cautions", ())} <= {finding.text for finding in result.findings}


@pytest.mark.parametrize("kind", ["compare", "sweep"])
def test_its_means_are_of_the_iterations_that_their_rows_say(release, kind):
    for row in trainbed.read_results(release / kind).frame().itertuples():
        times = trainbed.read_results(release / kind / row.folder).summary["jobs"][row.job]["iteration_s"][row.warmup :]
        assert (row.iterations, row.mean_iteration_s) == (len(times), pytest.approx(sum(times) / len(times)))
    page = trainbed.report(release / kind)[0].read_text()
    assert ("Warm-up is included." in page, "Warm-up left out" in page) == (kind == "sweep", kind == "compare")


def test_its_comparison_keeps_its_findings_without_its_runs(release):
    findings = trainbed.read_results(release / "compare").findings
    shutil.rmtree(release / "compare/points")
    assert trainbed.read_results(release / "compare").findings == findings


def test_its_sweep_is_untrustworthy_if_a_mean_left_out_a_starved_iteration(release):
    (file,) = release.glob("sweep/points/*/summary.json")
    text = "`duration` ended with job 'a' starved: its unfinished iteration had lasted 90 ms."
    file.write_text(json.dumps(json.loads(file.read_text()) | {"notes": [text]}))
    result = trainbed.read_results(release / "sweep")
    assert (result.status, result.rows[0]["starved"]) == ("untrustworthy", True)
    assert "had lasted 90 ms" in trainbed.report(release / "sweep")[0].read_text()


def test_its_reasons_become_findings():
    jobs = {f"it's; {number}": {"iteration_s": []} for number in range(7)}
    reason = "; ".join(f"job '{name}' finished no iteration within the duration" for name in list(jobs)[:5])
    summary = {"status": "untrustworthy", "reason": f"{reason}; and 2 more", "jobs": jobs, "notes": []}
    assert [(found.code, found.job) for found in findings_of(summary)] == [("no-iteration", name) for name in jobs]
    (found,) = findings_of(summary | {"reason": f"lost 1 packet; {reason}"})
    assert (found.code, found.severity) == ("unclassified", "untrustworthy") and found.text.startswith("lost 1 packet")
