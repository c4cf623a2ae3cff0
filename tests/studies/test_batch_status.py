"""What a comparison and a sweep make of their runs' findings, and that the two mean the same by a name."""

import json

import pandas
import pytest
from harness import job, write_experiment
from made_up_runs import skip_drawing, skip_run_pages

import trainbed
from trainbed.core.findings import listed, note, untrustworthy, verdict, warning
from trainbed.studies.batch.records import empty_summary
from trainbed.views.compare import show_comparison
from trainbed.views.sweep import show_sweep, sweep_report, warn_of_problems

STEADY = [0.1] * 10  # all of the duration
STARVED = untrustworthy("starved-job", "in words that no reader knows", "b")
IDLE = untrustworthy("no-iteration", "in other such words", "b")
LOST = untrustworthy("lost-packets", "job 'b' finished no iteration, it may seem")
KINDS = ["compare", "sweep"]


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Under cubic, job b has the times that are given and the run has those findings. Every other run is steady."""

    skip_drawing(monkeypatch)
    skip_run_pages(monkeypatch)

    def make(kind, times=STEADY, findings=(), ending=None, seeds=2, everywhere=False, **options):
        def pretend(points, store, *_):
            for point in points:
                is_odd = everywhere or point.scheme == "cubic"
                own = [note("usual", "Always so."), *(findings if is_odd else ())]
                summary = (
                    empty_summary(point, "ok", "") | verdict(own, **(ending or {} if is_odd else {})) | listed(own)
                )
                for name, entry in summary["jobs"].items():
                    entry["iteration_s"] = times if is_odd and (everywhere or name == "b") else STEADY
                store.folder(point).mkdir(exist_ok=True)
                (store.folder(point) / "summary.json").write_text(json.dumps(summary | {"timeouts": 0}))

        for module in ("compare.comparing", "sweep.sweeping"):
            monkeypatch.setattr(f"trainbed.studies.{module}.run_points", pretend)
        jobs = [job(name, "ping", [0, 1]) for name in "ab"]
        file = write_experiment(tmp_path, topology={"kind": "star", "hosts": 2}, duration="1s", jobs=jobs)
        options |= {"repeats": seeds} if kind == "compare" else {"seeds": range(1, seeds + 1)}
        return getattr(trainbed, kind)(file, schemes=["dctcp", "cubic"], out=tmp_path / kind, **options)

    return make


def odd_row(result):
    return result.frame().query("scheme == 'cubic' and job == 'b' and seed == 1").iloc[0]


def printed(result, capsys):
    (show_comparison if isinstance(result, trainbed.Comparison) else show_sweep)(result)
    warn_of_problems(result)
    return capsys.readouterr()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("status", "findings", "ending"),
    [
        ("ok", [warning("odd", "Take care.")], {}),
        ("untrustworthy", [STARVED, LOST], {}),
        ("failed", [LOST], {"failure": "it died"}),
        ("interrupted", [], {"interruption": "stopped"}),
    ],
)
def test_the_status_is_wherever_the_numbers_are(batch, capsys, kind, status, findings, ending):
    result = batch(kind, findings=findings, ending=ending)
    saved = json.loads((result.folder / f"{kind}.json").read_text())
    shown = result.as_json() if kind == "compare" else sweep_report(result)
    assert result.status == saved["status"] == shown["status"] == trainbed.read_results(result.folder).status == status
    assert saved["findings"] == shown["findings"] == [vars(finding) for finding in result.findings]
    assert {*pandas.read_csv(result.table).overall_status, *result.frame().overall_status} == {status}
    assert (odd_row(result).status, odd_row(result).counted) == (status, status == "ok")

    out, errors = printed(result, capsys)
    assert out.count(f"Status: {status}") == out.count("\n─") * (status != "ok")
    assert "\n─" in out and f"is marked {status}." in out
    assert (f"marked {status}" in errors) == (status != "ok")
    page = result.page.read_text()
    assert page.count(f">Status: {status}</caption>") == page.count("<table") * (status != "ok")
    assert f"Status: {status}" in (result.plot if kind == "compare" else result.plots[1]).read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_starved_jobs_unfinished_iteration_counts_and_so_spoils_nothing(batch, capsys, kind):
    result = batch(kind, [0.1] * 5, [STARVED])
    row = odd_row(result)
    assert (result.status, row.status, row.counted, row.starved) == ("ok", "untrustworthy", True, True)
    assert row.mean_iteration_s == pytest.approx((0.1 + 0.1 + 0.5) / 3)
    assert [(found.severity, found.job) for found in result.findings if found.code == "starved-job"] == [
        ("warning", "b")
    ]
    out, errors = printed(result, capsys)
    assert {"compare": ">2.333", "sweep": ">233.333"}[kind] in out and not errors


def test_no_iteration_counts_only_where_a_run_alone_shows_that_there_was_time(batch):
    comparison, sweep = (batch(kind, [], [IDLE]) for kind in KINDS)
    assert (comparison.status, odd_row(comparison).slowdown) == ("ok", pytest.approx(10))
    assert sweep.status == "untrustworthy" and pandas.isna(odd_row(sweep).mean_iteration_s)
    assert batch("compare", [], [IDLE], everywhere=True).status == "untrustworthy"


@pytest.mark.parametrize("kind", KINDS)
def test_the_pace_of_a_warm_up_is_not_trusted_as_a_mean(batch, capsys, kind):
    result = batch(kind, [0.49, 0.49])
    assert result.status == "untrustworthy" and result.statuses.keys() == {"ok"}
    assert "--warmup" in printed(result, capsys).err
    assert batch(kind, [0.49, 0.49], warmup=0).status == "ok"


@pytest.mark.parametrize("kind", KINDS)
def test_no_finding_is_dropped_and_each_says_where_it_is_from(batch, kind):
    many = [make(f"c{n}", f"Text {n}", "b") for n in range(13) for make in (note, warning, untrustworthy)]
    many.append(untrustworthy("long", "very " * 80 + "long", "b"))
    result = batch(kind, findings=many, seeds=7)
    page = result.page.read_text()
    for finding in many:
        (found,) = (item for item in result.findings if (item.code, item.severity) == (finding.code, finding.severity))
        assert found.job == "b" and found.text.startswith(finding.text) and "scheme=cubic" in found.text
        assert "dctcp" not in found.text and found.text in page
    assert note("usual", "Always so.") in result.findings
    if kind == "compare":
        assert "'cubic' has no result on seeds 1, 2, 3, 4, 5, 6, 7 (untrustworthy)." in result.cautions


@pytest.mark.parametrize(("warmup", "measured"), [(None, [0.02, 0.04, 0.06, 0.08]), (5, [0.06, 0.08])])
def test_a_name_has_one_value_in_both_tables(batch, warmup, measured):
    """The duration cuts off the last iteration, after 0.08 s."""
    times = [0.6, 0.1, 0.1, 0.02, 0.04, 0.06]
    compared, swept = (odd_row(batch(kind, times, warmup=warmup)) for kind in KINDS)
    shared = compared.index.intersection(swept.index).drop("scale")  # which these summaries lack
    assert {"warmup", "iterations", "mean_iteration_s", "p99_iteration_s", "starved"} < set(shared)
    assert compared[shared].to_dict() == swept[shared].to_dict()
    assert swept.mean_iteration_s == pytest.approx(sum(measured) / len(measured))
    assert (swept.iterations, swept.p99_iteration_s) == (len(measured) - 1, pytest.approx(0.08))
    assert swept.mean_with_warmup_s == pytest.approx(sum(times) / 6)


def test_a_sweep_points_out_a_stall_that_its_warm_up_hides(batch):
    events = {"events": [{"at": "150ms", "host": "h0", "slowdown": 2}]}
    codes = {(found.code, found.job) for found in batch("sweep", [0.6, *[0.1] * 4], settings=events).findings}
    assert codes == {("slow-warm-up", "b"), ("unmeasured-event", "a"), ("unmeasured-event", "b"), ("usual", None)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_negative_warm_up_is_refused(batch, kind):
    with pytest.raises(trainbed.InputError, match="--warmup -1: use 0 or more"):
        batch(kind, warmup=-1)
