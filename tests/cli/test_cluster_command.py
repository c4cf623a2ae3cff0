"""`trainbed cluster` and `trainbed.cluster`, as users call them."""

import json

import numpy
import pytest
from harness import ROOT
from schedule_checker import check_schedule
from typer.testing import CliRunner

import trainbed
from trainbed.app import app

EXAMPLES = ROOT / "examples" / "cluster"
DATA = ROOT.parent / "shared" / "data"


@pytest.fixture
def trace(tmp_path):
    file = tmp_path / "jobs.csv"
    file.write_text("name,arrival_s,gpus,duration_s\nlong,0,1,1000\nshort,100,1,200\nhuge,150,16,50\nbad,160,0,50\n")
    return file


def command(*words):
    return CliRunner().invoke(app, ["cluster", *map(str, words)], catch_exceptions=False).stdout


def own_policy(folder, body):
    file = folder / "mine.py"
    file.write_text(f"import trainbed\nclass Mine(trainbed.Policy):\n    def schedule(self, state):\n        {body}\n")
    return f"{file}:Mine"


def test_figures_are_those_worked_out_by_hand(trace):
    summary = json.loads(command(trace, "--gpus", 1, "--policy", "castor,fifo", "--slowdown", 1.25, "--json"))
    assert (summary["jobs"], summary["skipped"], summary["refused"]) == (3, 1, 1)
    # Sharing, `short` takes 250 s and costs `long` 50 s.
    assert summary["mean_jct_s"] == pytest.approx((1050 + 250) / 2)
    assert summary["policies"]["fifo"]["mean_jct_s"] == pytest.approx((1000 + 1100) / 2)
    assert summary["policies"]["fifo"]["mean_wait_s"] == pytest.approx(900 / 2)


def test_the_table_explains_what_is_left_out_and_assumed(trace):
    text = command(trace, "--gpus", 1)
    assert all(f"\n{policy} " in text for policy in ("castor", "fifo", "sjf", "tiresias", "sjf-ffs"))
    assert "1 refused: it asks for 16 GPUs and the cluster has 1 (first: huge)" in text
    assert "1 skipped" in text
    assert "assumed to run 1.5 times slower" in text
    assert "after 1, 4, 16, ... GPU-hours" in text
    assert "GPU-hours" not in command(trace, "--policy", "fifo")


def test_a_cluster_too_small_for_every_job_has_no_times(tmp_path):
    (tmp_path / "big.csv").write_text("name,arrival_s,gpus,duration_s\nhuge,0,16,50\n")
    assert json.loads(command(tmp_path / "big.csv", "--gpus", 2, "--json"))["mean_jct_s"] is None
    assert "1 refused" in command(tmp_path / "big.csv", "--gpus", 2)


def test_the_example_policy_runs_beside_a_built_in_one():
    mine = f"{EXAMPLES / 'smallest_first.py'}:SmallestFirst"
    result = trainbed.cluster(EXAMPLES / "jobs.csv", 8, [mine, "fifo"], profiles=EXAMPLES / "throughput.csv")
    check_schedule(result.schedules[mine], result.trace.jobs, jobs_a_gpu=1, preemptive=False)
    assert result.summary["mean_jct_s"] < result.schedules["fifo"].mean_jct_s
    assert result.summary["p99_jct_s"] == numpy.percentile(result.schedules[mine].jcts_s, 99, method="inverted_cdf")


def test_an_instance_that_refuses_jobs_gets_a_warning(trace):
    class Picky(trainbed.Policy):
        def schedule(self, state):
            for job in state.waiting:
                state.start(job) if job.duration < 500 else state.refuse(job, "too long")

    summary = trainbed.cluster(trace, 1, {"picky": Picky(), "fifo": "fifo"}).summary
    assert "refused different jobs" in summary["notes"][-1]


def test_what_a_policy_prints_stays_out_of_the_json(trace):
    policy = own_policy(trace.parent, "print([state.start(job) for job in state.waiting])")
    assert json.loads(command(trace, "--gpus", 2, "--policy", policy, "--json"))["mean_jct_s"] == pytest.approx(600)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("[state.start(job) for job in state.waiting]", r"mine.py:4: .* at 100.0 s: job 'short' needs 1 free GPUs"),
        ("state.start(state.waiting[0], [3])", "there is no GPU 3"),
        ("state.start(state.waiting[0], [0, 0])", "each once"),
        ("state.start(state.waiting[0], 0)", "at least one"),
        ("state.start(state.waiting[0], 0.5)", "whole number"),
        ("state.start(state.waiting[0], steps=3)", "steps=3"),
        ("state.start('long')", "not a job"),
        ("state.start(state.waiting[0], pool='x')", "state.pools"),
        ("[state.start(job) for job in state.waiting * 2]", "not waiting"),
        ("state.stop(state.waiting[0])", "not running"),
        ("state.refuse(state.waiting[0], '')", "Say why"),
        ("state.wake_at(state.now)", "not in the future"),
        ("pass", "never lets job 'long' end"),
        ("return state.waiting", "return nothing"),
        ("yield 1", "return nothing"),
        ("1 / 0", "mine.py:4: .* raised ZeroDivisionError"),
        ("1 /", "could not be loaded: SyntaxError"),
    ],
)
def test_a_wrong_decision_gets_a_clear_error(trace, body, error):
    with pytest.raises(trainbed.InputError, match=error):
        trainbed.cluster(trace, 1, own_policy(trace.parent, body))


@pytest.mark.parametrize(("batch", "error"), [(4, "A GPU holds two jobs"), (128, "does not fit in a GPU's memory")])
def test_a_gpu_cannot_be_overfilled(tmp_path, batch, error):
    rows = "".join(f"{name},0,1,100,resnet50,{batch}\n" for name in "abc")
    (tmp_path / "t.csv").write_text(f"name,arrival_s,gpus,duration_s,model,batch\n{rows}")
    with pytest.raises(trainbed.InputError, match=error):
        trainbed.cluster(tmp_path / "t.csv", 1, own_policy(tmp_path, "[state.start(j, [0]) for j in state.waiting]"))


def test_a_policy_that_only_sets_timers_is_stopped(trace, monkeypatch):
    monkeypatch.setattr("trainbed.schedulers.cluster.simulator._MOST_IDLE_WAKES", 50)
    with pytest.raises(trainbed.InputError, match="never lets job"):
        trainbed.cluster(trace, 1, own_policy(trace.parent, "state.wake_at(state.now + 60)"))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"gpus": 0}, "--gpus 0"),
        ({"policy": "caster"}, "Did you mean 'castor'"),
        ({"policy": "mine.py"}, "Add the class"),
        ({"policy": "missing.py:Mine"}, "cannot read"),
        ({"policy": ","}, "names no policy"),
        ({"policy": trainbed.Policy}, "a mapping"),
        ({"slowdown": 0.5}, "--slowdown 0.5"),
        ({"slowdown": float("nan")}, "--slowdown nan"),
        ({"restart_s": -1}, "--restart"),
        ({"gpu_type": "Z9"}, "no such type"),
    ],
)
def test_bad_options_are_refused(trace, options, error):
    with pytest.raises(trainbed.InputError, match=error):
        trainbed.cluster(trace, **{"gpus": 4} | options)


@pytest.mark.skipif(not DATA.is_dir(), reason="the public traces are not beside the checkout")
def test_the_checker_passes_a_public_trace_with_measured_pairs():
    result = trainbed.cluster(DATA / "traces/gavel/0e4a51.trace", 32, profiles=DATA / "throughput/gavel")
    check_schedule(result.schedules["castor"], result.trace.jobs, preemptive=False)
    assert 0 < result.summary["measured_sharing"] < 1
