"""The result folder of `cluster` and `broker`."""

import json
import os
import random

import pandas
import pytest
from harness import ROOT, trainbed
from made_up_runs import page_data, skip_drawing
from moments import as_told

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.jobs import Trace, make_job
from trainbed.studies.saved.opening import report
from trainbed.studies.schedules.folder import save_schedules
from trainbed.studies.schedules.page import schedules_report
from trainbed.studies.schedules.results import Results, Run
from trainbed.studies.schedules.timeline import gpu_timeline

TRACE = ROOT / "examples/cluster/jobs.csv"


def results_of(name="a"):
    jobs = (make_job(name, 0, 1, 100), make_job("b", 0, 1, 300))
    runs = [Run(as_told(jobs, {}, nodes=1))]
    return Results("cluster", "t.csv", Trace("csv", "V100", jobs), runs, {"jobs": 2}, ["policy"], [["x"]], "", [])


def test_the_tables_agree_with_the_summary(tmp_path):
    out = tmp_path / "out"
    done = trainbed("cluster", TRACE, "--gpus", 16, "--policy", "castor,fifo", "--out", out, "--json")
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["format"], summary["clock"]) == (1, "simulated")
    jobs, segments = (pandas.read_csv(out / f"{name}.csv") for name in ("jobs", "segments"))
    for policy, figures in json.loads(done.stdout)["policies"].items():
        assert summary["policies"][policy] == figures
        assert jobs[jobs.policy == policy].jct_s.mean() == pytest.approx(figures["mean_jct_s"])
    work = (
        ((segments.end_s - segments.start_s) * segments.iterations_per_s).groupby([segments.policy, segments.job]).sum()
    )
    assert work["castor"].tolist() == pytest.approx(work["fifo"].tolist())


def test_the_brokers_curve_and_tables_count_what_it_prints(tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_text("".join(TRACE.read_text().splitlines(keepends=True)[:7]))
    done = trainbed("broker", trace, "--policy", "cadds,edf", "--budget", "3,5000", "--out", tmp_path / "out", "--json")
    printed = {(run["policy"], run["budget"]): run for run in json.loads(done.stdout)["runs"]}
    totals = pandas.read_csv(tmp_path / "out/jobs.csv").groupby(["policy", "budget"])[["on_time", "cost"]].sum()
    data = page_data(tmp_path / "out/report.html")
    (plot,) = (plot for plot in data["charts"]["plots"] if plot and plot["name"] == "deadlines-by-budget")
    series = plot["spec"]["datasets"]["series"]
    drawn = {(own["label"], x): y for own in series for x, y in zip(own["x"], own["y"], strict=True)}
    assert drawn == totals.on_time.to_dict() == {key: run["on_time"] for key, run in printed.items()}
    assert drawn["cadds", 3] < drawn["cadds", 5000]
    assert totals.cost.to_dict() == pytest.approx({key: run["cost"] for key, run in printed.items()}, abs=1e-4)


def test_a_curve_is_the_share_of_jobs_done_by_each_time():
    (curve,) = schedules_report(results_of()).figures[0].series
    assert list(zip(curve.x, curve.y, strict=True)) == [(100, 0), (100, 50), (300, 100)]


@pytest.mark.parametrize("nodes", [4, 48])
def test_the_timeline_holds_every_gpu_second(nodes):
    draw = random.Random(nodes)
    jobs = [make_job(f"j{n}", draw.randrange(50), 1, draw.randrange(5, 60), model="ncf") for n in range(4 * nodes)]
    schedule = as_told(jobs, {f"j{n}": [n // 2] for n in range(len(jobs))}, nodes=nodes)
    lanes = gpu_timeline(schedule, "", "", 200).lanes
    each = 2 * nodes / len(lanes)
    drawn = {"busy": 0, "shared": 0}
    for bar in (bar for lane in lanes for bar in lane.bars):
        drawn[bar.kind] += (bar.end - bar.start) * bar.share * each
    segments = [segment for outcome in schedule.outcomes for segment in outcome.segments]
    shared = sum(s.end_s - s.start_s for s in segments if s.partners) / 2
    assert drawn["shared"] == pytest.approx(shared, rel=0.002)
    # Exact bars are one a job, and so lie on each other where a GPU is shared.
    held = sum(s.end_s - s.start_s for s in segments) - shared * (each > 1)
    assert drawn["busy"] == pytest.approx(held, rel=0.002)


def test_only_its_own_files_are_ever_replaced(tmp_path):
    (tmp_path / "jobs.csv").write_text("my trace")
    with pytest.raises(InputError, match="holds no simulated schedules"):
        save_schedules(results_of(), tmp_path, overwrite=True)
    out = tmp_path / "out"
    save_schedules(results_of(), out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="add --overwrite"):
        save_schedules(results_of(), out)
    save_schedules(results_of("=1+1"), out, overwrite=True)
    assert "'=1+1" in (out / "jobs.csv").read_text()
    assert ((tmp_path / "jobs.csv").read_text(), (out / "notes.txt").read_text()) == ("my trace", "mine")
    with pytest.raises(InputError, match="add --figures to their own command"):
        report(out)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_under_sudo_the_files_belong_to_the_user(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    for name in "SUDO_UID", "SUDO_GID":
        monkeypatch.setenv(name, "4321")
    save_schedules(results_of(), tmp_path / "new" / "out", figures="svg")
    assert (tmp_path / "new/out/figures/completion-times.svg").exists()
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {4321}
