"""Reports of folders that are made up here, so that their truth is known and they can be large."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest
from browser import browsing, cells, fits
from harness import ROOT, job, write_experiment
from harness import trainbed as command
from hypothesis import given, settings
from hypothesis import strategies as st

import trainbed
from trainbed.core.findings import listed, note, untrustworthy, verdict, warning
from trainbed.core.layout import COLUMNS, QUEUES, SOCKETS, STEPS
from trainbed.core.tables import TableWriter
from trainbed.experiment.config.loading import load
from trainbed.experiment.run import runner
from trainbed.experiment.run.result_folder import create_folder
from trainbed.experiment.run.summary import summarise
from trainbed.model.demands import sample_interval, socket_sample_intervals
from trainbed.report.charts import thin
from trainbed.report.folder.manifest import remove_result
from trainbed.report.recording import Recording
from trainbed.report.run_report import run_report
from trainbed.report.schedule import Schedule
from trainbed.report.timeline import timeline
from trainbed.report.traffic import Traffic
from trainbed.studies.batch.records import empty_summary
from trainbed.system.whole_writes import write_json
from trainbed.testbed.workspace import Outcome
from trainbed.views.run import show_run

NAMES = ["007", "NA", "=1+1", "'1e3", "<script>", "__proto__"]
STAR = {"kind": "star", "hosts": 2}


def make_folder(parent, tables=None, **keys):
    loaded, folder = load(write_experiment(parent, **keys)), parent / "out"
    create_folder(folder, loaded, overwrite=False)
    for name, rows in (tables or {}).items():
        TableWriter(folder / name, COLUMNS[name]).add(rows)
    write_json(
        folder / "summary.json",
        summarise(folder, loaded, Outcome(finished=bool(tables)), 1, None if tables else "killed"),
    )
    return folder


def allreduce_steps(name, hosts, lengths):
    """An iteration computes for 1 ms, and transfers for the rest."""
    ends = np.cumsum(lengths).round(9).tolist()
    for iteration, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        for rank, host in enumerate(hosts):
            spans = ("compute", start, start + 0.001), ("allreduce", start + 0.001, end), ("iteration", start, end)
            yield from ((name, rank, f"h{host}", iteration, kind, "", None, 0, *span) for kind, *span in spans)


@pytest.fixture
def named(tmp_path):
    jobs = [job(name, "allreduce", [0, 1], bytes="1MB", compute="1ms", iterations=2) for name in NAMES]
    steps = [row for name in NAMES for row in allreduce_steps(name, [0, 1], [0.004, 0.003])]
    return make_folder(tmp_path, {STEPS: steps}, topology=STAR, jobs=jobs)


def test_frames_keep_names_as_text_and_survive_a_cut(named):
    with open(named / STEPS, "a") as file:
        file.write("half,1")
    result = trainbed.read_results(named)
    rows = [[name, *row, "ok"] for name in NAMES for row in enumerate([0.004, 0.003])]
    assert result.frame().to_numpy().tolist() == rows
    assert list(result.frame("steps").job.unique()) == list(result.frame("paths").job.unique()) == NAMES
    assert result.frame("steps").end_s.max() == 0.007
    assert list(result.frame("flows").columns) == [*COLUMNS["flows.csv"], "status"]
    with pytest.raises(trainbed.InputError, match="Did you mean 'steps'"):
        result.frame("step")


def test_pdfs_embed_truetype_and_only_our_figures_are_ever_removed(named):
    (named / "figures").mkdir()
    (named / "figures/mine.pdf").write_text("kept")
    trainbed.report(named, figures="pdf")
    pdf = (named / "figures/timeline.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    remove_result(named)
    assert [path.name for path in (named / "figures").iterdir()] == ["mine.pdf"]


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 50)), min_size=41, unique_by=lambda point: point[0]))
def test_thinning_keeps_the_extremes_of_every_stretch(points):
    x, y = np.array(sorted(points), dtype=float).T
    kept, width = thin(x, y, 40), (x[-1] - x[0]) / 10
    assert len(kept) <= 40 and {0, len(x) - 1} <= set(kept)
    for at, height in zip(x, y, strict=True):
        near = y[kept][abs(x[kept] - at) <= width + 1e-9]
        assert near.min() <= height <= near.max()


def test_a_long_timeline_keeps_its_longest_iteration_and_its_totals():
    lengths = [0.004] * 5000
    lengths[3210] = 0.009
    steps = pandas.DataFrame(allreduce_steps("a", [0, 1], lengths), columns=COLUMNS[STEPS]).astype({"peer": float})
    chart = timeline(steps, ["a"])
    bars = chart.lanes[0].bars
    assert len(bars) < 300 and "merged" in chart.note
    assert [bar.end - bar.start for bar in bars if bar.text == "allreduce, iteration 3210"] == [pytest.approx(8)]
    for kind, total in ("compute", 5000), ("transfer", 15_005):
        drawn = sum((bar.end - bar.start) * bar.share for bar in bars if bar.kind == kind)
        assert drawn == pytest.approx(total, rel=0.003)


@pytest.mark.parametrize(
    ("own", "others", "in_flight", "slowest"),
    [
        (0.3, 5, 9, "h0:s0"),  # the shared link is the busier, but has more room left
        (0.3, 9.7, 9, "s0:s1"),
        (0.3, 9.7, 0, "h0:s0"),  # bursts, each of which the shared link would pass faster
        (0, 10, 9, "s0:s1"),  # starved
    ],
)
def test_the_slowest_link_is_the_one_with_least_room(tmp_path, own, others, in_flight, slowest):
    """Rates are in Gbit/s. The job's own link has 1, and all others 10."""
    rates = {"h0:s0": own + 1e-5, "s0:s1": own + others, "s1:h2": own + 1e-5, "h1:s0": others, "s1:h3": others}
    times, senders = np.linspace(0, 1, 11).tolist(), [("a", own, in_flight), ("b", others, 9)]
    tables = {
        QUEUES: [(t, port, 0, round(t * rate * 125e6), 0, 0, 0, 0, 0) for t in times for port, rate in rates.items()],
        SOCKETS: [(t, j, 0, 1, round(t * r * 124e6), 1, n, 0, 0) for t in times for j, r, n in senders],
    }
    jobs = [job("a", "bulk", [0, 2], bytes="1MB"), job("b", "bulk", [1, 3], bytes="1MB")]
    keys = {"topology": {"kind": "dumbbell", "hosts": 4, "rate": "10G"}, "hosts": {"h0": {"rate": "1G"}}}
    result = trainbed.read_results(make_folder(tmp_path, tables, duration="1s", jobs=jobs, **keys))
    found = Traffic(Recording(result.folder, result.summary)).slowest("a")
    assert (found.port, found.sharers) == (slowest, ["b"] * (slowest == "s0:s1"))


def large_folder(parent, iterations, samples):
    """128 hosts and 64 jobs. Iteration 77 of job 40 takes 0.123 s, and one sample of its host's queue is 987 kB."""
    random, steps, sockets, queues = np.random.default_rng(1), [], [], []
    jobs = [
        job(f"job {n}", "allreduce", [n, n + 64], bytes="1MB", compute="1ms", iterations=iterations) for n in range(64)
    ]
    times = np.linspace(0, 0.004 * iterations, samples).round(9).tolist()
    for n in range(64):
        lengths = random.uniform(0.003, 0.005, iterations) + 0.001 * (n == 40)
        lengths[77] = 0.123 if n == 40 else lengths[77]
        steps += allreduce_steps(f"job {n}", [n, n + 64], lengths)
        for rank, host in enumerate([n, n + 64]):
            sent, backlog = random.integers(1, 10**5, (2, samples))
            backlog[50] = 987_000 if n == 40 else 0
            for time, total, waiting in zip(times, sent.cumsum().tolist(), backlog.tolist(), strict=True):
                sockets.append((time, f"job {n}", rank, 1 - rank, total, waiting, 1, 0, 0))
                queues.append((time, f"h{host}:s{host // 4}", 0, total, 0, 0, 0, waiting, 0))
    tables = {STEPS: steps, SOCKETS: sockets, QUEUES: queues}
    return make_folder(parent, tables, topology={"kind": "fat-tree", "k": 8}, jobs=jobs)


def test_a_large_run_gives_a_small_page_that_keeps_its_peaks(tmp_path):
    (path,) = trainbed.report(large_folder(tmp_path, iterations=500, samples=400))
    assert path.stat().st_size < 2_500_000
    with browsing(path, width=700) as page:
        assert "job 40" in page.inner_text("h1") and cells(page, "jobs")[0][5] == "123.0" and fits(page)
        assert "Thinned" in page.inner_text("#overview")
        assert "At most 1 of a job's ranks" in page.inner_text("#timeline")
        assert page.evaluate("Math.max(...data.charts.iterations.series[40].y)") == 123
        assert page.evaluate("Math.max(...data.charts.links[data.paths['job 40'].link][0].series[0].y)") == 987


def test_a_run_with_no_data_has_a_page(tmp_path):
    jobs = [job("__proto__", "ping", [0, 1]), job("b", "background", [0, 1], load="1%", size_cdf=[["1kB", "100%"]])]
    files = trainbed.report(make_folder(tmp_path, topology=STAR, duration="1s", jobs=jobs), figures="svg", trace=True)
    with browsing(files[0]) as page:
        assert page.inner_text("h1") == "The run was interrupted with no data."
        assert page.get_by_role("alert").inner_text() == "The run was interrupted: killed"


def test_a_killed_run_gets_its_iterations_from_its_steps(tmp_path):
    folder = make_folder(tmp_path, topology=STAR, jobs=[job("a", "allreduce", [0, 1], bytes="1MB", iterations=9)])
    TableWriter(folder / STEPS, COLUMNS[STEPS]).add(list(allreduce_steps("a", [0, 1], [0.004, 0.003, 0.002]))[:-1])
    assert "The run was interrupted after about 9.00 ms and 2 iterations." in trainbed.report(folder)[0].read_text()


@pytest.mark.parametrize(
    ("duration", "finding"),
    [
        ("22ms", "job “slow” took a median of 5.00 ms an iteration for 1.00 ms of compute, the worst ratio of the 2"),
        ("24ms", "job “stuck” finished 4 iterations in a median of 4.00 ms, and then none in the last 7.00 ms"),
    ],
)
def test_a_job_that_starves_after_good_iterations_is_the_finding(tmp_path, duration, finding):
    jobs = [job(name, "allreduce", [0, 1], bytes="1MB", compute="1ms") for name in ("slow", "stuck")]
    jobs[1]["start"] = "1ms"
    late = [(*row[:-2], row[-2] + 0.001, row[-1] + 0.001) for row in allreduce_steps("stuck", [0, 1], [0.004] * 4)]
    steps = [*allreduce_steps("slow", [0, 1], [0.005] * 4), *late]
    folder = make_folder(tmp_path, {STEPS: steps}, topology=STAR, duration=duration, jobs=jobs)
    page = trainbed.report(folder)[0].read_text()
    assert finding in page and (" starved: its unfinished iteration had lasted 7 ms" in page) == (duration == "24ms")


def test_a_thinned_rate_keeps_its_bytes(tmp_path):
    """The link is full in one sample of ten, and then idle for as long again."""
    times = np.linspace(0, 1, 20_001)
    sent = np.minimum(np.arange(len(times)), 10_000) // 10 * 6250
    rows = list(zip(times.round(9).tolist(), sent.tolist(), strict=True))
    tables = {
        QUEUES: [(time, "h0:s0", 0, total, 0, 0, 0, 0, 0) for time, total in rows],
        SOCKETS: [(time, "a", 0, 1, total, 1, 0, 0, 0) for time, total in rows],
    }
    folder = make_folder(tmp_path, tables, topology=STAR, duration="1s", jobs=[job("a", "bulk", [0, 1], bytes="1MB")])
    (flow,) = run_report(Recording(folder, trainbed.read_results(folder).summary)).data["charts"].jobs["a"][0].series
    assert flow.thinned and np.diff(flow.x) @ flow.y[:-1] * 1e6 / 8 == pytest.approx(sent[-1], rel=1e-4)


def test_a_broken_report_does_not_fail_the_run(named, monkeypatch, capsys):
    (named / STEPS).write_text("nonsense\n")
    saved = trainbed.read_results(named)
    monkeypatch.setattr(runner, "run_experiment", lambda *_: saved)
    assert runner.run_and_report(None, named) is saved and saved.page is None
    assert "the results are saved" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "options", "complaint"),
    [
        ("summary.json", "{", {}, "summary.json: Expecting"),
        ("summary.json", '{"format": 1, "status": "ok"}', {}, "jobs: Field required"),
        ("summary.json", '{"format": 2}', {}, "has format 2"),
        ("steps.csv", "a;b\n", {}, "steps.csv: it has no column 'job'"),
        ("experiment.yaml", "- [", {}, "experiment.yaml"),
        ("notes.txt", "", {"figures": "gif"}, "choose pdf or svg"),
    ],
)
def test_bad_input_is_named(named, name, text, options, complaint):
    (named / name).write_text(text)
    with pytest.raises(trainbed.InputError, match=complaint):
        trainbed.report(named, **options)


def test_a_folder_without_results_is_refused(tmp_path):
    done = command("report", tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and "it has no summary.json" in done.stderr


def test_checking_and_a_schemes_imports_load_no_slow_library():
    code = (
        "import sys, trainbed.main, trainbed.app, trainbed.testbed.supervision.supervisor; from trainbed import *;"
        "trainbed.app.app(['check', sys.argv[1]], standalone_mode=False);"
        "sys.exit(', '.join({'pandas', 'jinja2', 'matplotlib'} & set(sys.modules)) or None)"
    )
    done = subprocess.run([sys.executable, "-c", code, ROOT / "examples/demo.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_background_connections_do_not_thin_the_samples_of_other_jobs(plan_of):
    noise = job("noise", "background", range(32), load="1%", size_cdf=[["1kB", "100%"]])
    plan = plan_of({"kind": "star", "hosts": 32}, duration="1s", jobs=[job("a", "ping", [0, 1]), noise])
    assert socket_sample_intervals(plan) == {"a": sample_interval(plan), "noise": 16 * sample_interval(plan)}


def pretend(points, store, *_):
    """Sharing makes an iteration longer, and more so under cubic. Every run of reno fails."""
    for point in points:
        time = {"dctcp": 0.02, "cubic": 0.03, "reno": 1}[point.scheme] * len(point.jobs) + point.seed / 1e4
        summary = empty_summary(point, *(("failed", "<i>it died") if point.scheme == "reno" else ("ok", "")))
        store.folder(point).mkdir()
        summary |= {"jobs": {name: {"iteration_s": [time] * 4, "verified": True} for name in point.jobs}, "timeouts": 0}
        (store.folder(point) / "summary.json").write_text(json.dumps(summary))


def test_a_runs_status_is_wherever_its_numbers_are_and_its_findings_are_by_severity(named, capsys):
    findings = [
        note("a", "A <i>remark."),
        warning("b", "Take care."),
        *(untrustworthy("c", f"doubt {n}") for n in range(9)),
    ]
    summary = json.loads((named / "summary.json").read_text()) | verdict(findings) | listed(findings)
    write_json(named / "summary.json", summary)
    result = trainbed.read_results(named)
    assert result.summary == summary
    assert {*result.frame().status, *result.frame("steps").status, *result.frame("links").status} == {"untrustworthy"}

    show_run(load(named / "experiment.yaml").plan, result)
    lines = capsys.readouterr().out.splitlines()
    assert lines[lines.index("Status: untrustworthy") + 1].startswith("Job ")
    assert {"Untrustworthy: doubt 8", "Warning: Take care.", "Note: A <i>remark."} < set(lines)

    page, *figures = trainbed.report(named, figures="svg")
    tables = [pandas.read_csv(path) for path in figures if path.suffix == ".csv"]
    assert len(tables) > 2 and all(set(table.status) == {"untrustworthy"} for table in tables)
    assert all("(untrustworthy)" in path.read_text() for path in figures if path.suffix == ".svg")
    assert pandas.read_csv(named / "figures/captions.csv").caption.str.contains("untrustworthy").all()
    with browsing(page) as shown:
        assert shown.get_by_role("alert").locator("li").count() == 9
        assert (
            shown.inner_text("ul.warnings") == "Warning: Take care." and shown.inner_text("ul.notes") == "A <i>remark."
        )
        assert shown.inner_text("#jobs-table caption") == "Status: untrustworthy"


def test_a_script_that_ended_before_the_duration_did_not_starve(tmp_path):
    steps = list(allreduce_steps("a", [0, 1], [0.004] * 4))
    jobs = [job("a", "allreduce", [0, 1], bytes="1MB")]
    result = trainbed.read_results(make_folder(tmp_path, {STEPS: steps}, topology=STAR, duration="1s", jobs=jobs))
    assert Schedule(result.folder, result.summary).starved_for("a") == pytest.approx(0.984)
    result.summary["jobs"]["a"]["ended"] = True
    assert Schedule(result.folder, result.summary).starved_for("a") == 0


@pytest.mark.parametrize(
    ("kind", "finding"),
    [
        ("compare", "Lowest mean slowdown, leaving out reno: dctcp, at 2.985 ±0.063. Worse beyond noise: cubic."),
        ("sweep", "job “007” ranged from 60.15 ms (dctcp, topology.rate=1G) to 90.15 ms (cubic, topology.rate=2G)"),
    ],
)
def test_a_batch_opens_again_elsewhere_and_links_to_its_runs(tmp_path, monkeypatch, kind, finding):
    names, schemes = NAMES[::2], ["dctcp", "cubic", "reno"]
    file = write_experiment(tmp_path, topology=STAR, jobs=[job(name, "ping", [0, 1], iterations=4) for name in names])
    for module in ("compare.comparing", "sweep.sweeping"):
        monkeypatch.setattr(f"trainbed.studies.{module}.run_points", pretend)
    own = {"repeats": 2} if kind == "compare" else {"seeds": [1, 2], "vary": {"topology.rate": ["1G", "2G"]}}
    result = getattr(trainbed, kind)(file, schemes=schemes, out=tmp_path / "out", **own)
    assert result.page and trainbed.read_results(result.folder) == result

    again = trainbed.read_results(shutil.move(result.folder, tmp_path / "moved #1"))
    frame = again.frame()
    assert list(frame.job.unique()) == names and frame.equals(result.frame())
    assert frame.groupby("scheme").mean_iteration_s.mean()["cubic"] == pytest.approx(0.09015)
    assert len(trainbed.report(again.folder, figures="svg")) > 4
    with browsing(again.page, width=400) as page:
        assert finding in page.inner_text("h1") and "<i>it died" in page.get_by_role("alert").inner_text()
        assert "<script>" in page.inner_text("main")
        assert page.locator("#plots svg[role=img]").count() >= 3 and fits(page)
        assert page.locator("#runs-table a").count() == len(again.points)
        page.locator("#main-table a").first.click()
        page.wait_for_url("**/points/dctcp-*/report.html")
        assert [row[0] for row in cells(page, "jobs")] == names
