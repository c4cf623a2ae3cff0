"""The rate rules of GNN jobs and the planners as schemes, in the flow-level model."""

import pytest
from gnn_rate_cases import A_TO_B, A_TO_C, B_TO_C, CASES, FLOWS, UNIT, experiment, three_flows
from harness import GENERAL_SCHEMES, job, write_experiment

from trainbed import api
from trainbed.controller.schemes import GNN_PLANNERS
from trainbed.controller.schemes.dgtp.paced_flows import PacedFlows
from trainbed.core.errors import InputError
from trainbed.core.events import IterationEnded, TransferBegan, TransferEnded
from trainbed.experiment.config.loading import load
from trainbed.studies.batch.point import make_point
from trainbed.studies.compare.design import Request, design

START = 0.001  # when the stores have gathered their rows


def predict(folder, keys, **more):
    prediction = api.predict(write_experiment(folder, **keys | more))
    assert prediction.summary["status"] == "ok", prediction.summary["reason"]
    return prediction


def mean_rates(prediction, name):
    """Of each flow in the first iteration, in units."""
    return {
        (step["peer"], step["rank"]): 8 * step["bytes"] / (float(step["end_s"]) - START) / UNIT
        for step in prediction.steps
        if (step["job"], step["kind"], step["iteration"]) == (name, "receive", 0)
        and (step["peer"], step["rank"]) in FLOWS
    }


@pytest.mark.parametrize(
    ("case", "rule", "expected"),
    [
        # At 0.5 it sends half of its bytes while the others last, and the rest at 1.
        ("dgtp", "dgtp", {A_TO_C: 2 / 3, B_TO_C: 0.25, A_TO_B: 0.25}),
        ("dgtp", "tcp", {A_TO_C: 0.8, B_TO_C: 0.25, A_TO_B: 0.25}),
        ("coflow", "coflow", {A_TO_C: 0.8, B_TO_C: 0.2, A_TO_B: 1}),
        ("lrtf", "lrtf", {A_TO_C: 0.8, B_TO_C: 0.9775, A_TO_B: 1}),
        ("lrtf", "tcp", {A_TO_C: 0.8, B_TO_C: 0.5, A_TO_B: 1}),
    ],
)
def test_flows_end_when_worked_by_hand(tmp_path, case, rule, expected):
    # Where queues mark, the model gives unpaced two-way traffic less than its fair share.
    scheme = "cubic" if rule == "tcp" else "dctcp"
    prediction = predict(tmp_path, experiment([case], rates=rule, iterations=1), scheme=scheme)
    assert mean_rates(prediction, case) == pytest.approx(expected, rel=0.05)


def test_the_rule_acts_only_after_the_control_delay(tmp_path):
    prediction = predict(tmp_path, experiment(["lrtf"], iterations=1), control_delay="1s")
    assert mean_rates(prediction, "lrtf")[B_TO_C] == pytest.approx(0.5, rel=0.05)


def test_jobs_on_the_same_hosts_are_scheduled_as_one(tmp_path):
    """Four flows leave A. Each job by itself would give its long one 0.5, and TCP 0.375."""
    jobs = [three_flows(name, iterations=1) for name in "ab"]
    prediction = predict(tmp_path, experiment(["dgtp"]), jobs=jobs)
    for name in "ab":
        assert mean_rates(prediction, name)[A_TO_C] == pytest.approx(1 / 3, rel=0.05)


def test_a_flow_is_active_only_once_its_receive_is_posted(tmp_path):
    flows = PacedFlows(load(write_experiment(tmp_path, **experiment(["dgtp"]))).plan.cluster, ["dgtp"])

    def active_after(event):
        flows.observe(event)
        for connection in flows.connections:
            connection.rate = 1000
        return [(connection.arrived, connection.left) for connection in flows.active_at(event.time + 1)]

    def send(kind, time, iteration):
        return active_after(kind(time, "dgtp", 0, iteration, "send", 2, 1000))

    def arrive(time, iteration):
        return active_after(TransferEnded(time, "dgtp", 2, iteration, "receive", 0, 1000))

    assert send(TransferBegan, 0, 0) == [(0, 7000)]
    assert send(TransferEnded, 1, 0) == [(0, 6000)]
    assert send(TransferBegan, 2, 1) == [(0, 5000)]
    assert arrive(7, 0) == [(1, 7000)]
    assert send(TransferBegan, 8, 2) == [(1, 6000)]
    assert arrive(14, 1) == []
    assert active_after(IterationEnded(20, "dgtp", 2, 0, 0, 0)) == [(2, 7000)]


LISTENER = """
class Local(HostHalf):
    def on_transfer_began(self, event):
        yield SetPacing(event.job, self.parameters.rate, event.rank)

class Mine(Scheme):
    class Parameters:
        rate: float = 1e7
    host_half = Local

    def prepare(self):
        yield from (SetPacing(job, self.parameters.rate) for job in self.cluster.jobs)
        yield SetTimer(0.01, "own")

    def on_timer(self, event):
        print("heard", event.tag)
"""


def test_a_scheme_hears_only_its_own_timers_and_paces_only_other_jobs(tmp_path, capsys):
    keys = experiment(["coflow", "lrtf"], iterations=1)
    keys["jobs"][0]["rates"] = "tcp"
    prediction = predict(tmp_path, keys, scheme_source=LISTENER)
    assert capsys.readouterr().err.splitlines() == ["heard own"]
    assert mean_rates(prediction, "coflow") == pytest.approx(dict.fromkeys(FLOWS, 1e7 / UNIT), rel=0.02)
    assert mean_rates(prediction, "lrtf")[B_TO_C] == pytest.approx(CASES["lrtf"].rates[1], rel=0.05)
    assert any("rate rule wins" in note for note in prediction.summary["notes"])


def test_a_held_job_takes_no_share(tmp_path):
    source = """
    class Mine(Scheme):
        def prepare(self):
            yield from (Hold("b"), SetTimer(1))

        def on_timer(self, event):
            yield Release("b")
    """
    jobs = [three_flows(name, iterations=1) for name in "ab"]
    prediction = predict(tmp_path, experiment(["dgtp"]), jobs=jobs, scheme_source=source)
    (first,), (second,) = (prediction.summary["jobs"][name]["iteration_s"] for name in "ab")
    assert mean_rates(prediction, "a")[A_TO_C] == pytest.approx(2 / 3, rel=0.05)
    assert second - 1 == pytest.approx(first, rel=0.02)


@pytest.mark.parametrize("scheme", GENERAL_SCHEMES)
def test_the_rule_holds_under_every_scheme(tmp_path, scheme):
    prediction = predict(tmp_path, experiment(["dgtp"], iterations=2), scheme=scheme)
    assert mean_rates(prediction, "dgtp")[A_TO_C] < 0.7


def placed(folder, *others, **keys):
    gnn = three_flows("g", task_hosts=None, **keys)
    variants = {"unpaced": {"base": "random", "rates": "tcp"}}
    return write_experiment(folder, **experiment(["dgtp"]) | {"jobs": [gnn, *others], "schemes": variants})


@pytest.mark.parametrize(
    ("scheme", "own_rates", "expected"),
    [
        ("dctcp", None, ("random", "dgtp")),
        ("DistDGL", None, ("distdgl", "tcp")),
        ("unpaced", "coflow", ("random", "tcp")),
        ("distdgl", "coflow", ("distdgl", "coflow")),
    ],
)
def test_a_scheme_sets_the_planner_and_is_saved_so(tmp_path, scheme, own_rates, expected):
    loaded = load(placed(tmp_path, planner="random", rates=own_rates), scheme=scheme)
    details = loaded.plan.jobs[0].details["gnn"]
    assert (details["placement"], details["rates"]) == expected
    assert any("does not choose its rule" in note for note in loaded.notes) == (expected[1] == own_rates)
    (tmp_path / "saved.yaml").write_bytes(dict(make_point("", loaded).files)["experiment.yaml"])
    assert load(tmp_path / "saved.yaml").plan.jobs == loaded.plan.jobs
    assert load(tmp_path / "saved.yaml", scheme="dctcp").plan.jobs[0].rates == (own_rates or "dgtp")


def test_a_planner_from_the_command_line_is_never_overruled(tmp_path):
    with pytest.raises(InputError, match="would replace it"):
        load(placed(tmp_path), scheme="distdgl", sets=["jobs.g.planner=random"])


@pytest.mark.parametrize("scheme", GNN_PLANNERS)
def test_every_planner_is_a_scheme(tmp_path, scheme):
    loaded = load(write_experiment(tmp_path, **experiment(["dgtp"], rates=None)), scheme=scheme)
    assert (loaded.plan.jobs[0].details["gnn"]["planner"], loaded.plan.scheme.congestion_control) == (scheme, "dctcp")
    assert f"Job 'dgtp' has `task_hosts`, so scheme '{scheme}' does not place it." in loaded.notes


def test_a_planner_is_refused_without_a_gnn_job(tmp_path):
    keys = experiment(["dgtp"]) | {"jobs": [job("a", "allreduce", [0, 1], bytes="1MB", iterations=1)]}
    with pytest.raises(InputError, match=r"--scheme dgtp: .*'dgtp' is a planner for jobs of kind gnn"):
        load(write_experiment(tmp_path, **keys), scheme="dgtp")


def test_a_comparison_counts_workers_as_gpus_and_runs_other_jobs_alone_under_dctcp(tmp_path):
    file = placed(tmp_path, job("a", "allreduce", [0, 1], bytes="1MB", compute="1ms", iterations=1), planner="random")
    (trial,) = design(file, Request(["distdgl", "random"], repeats=1, alone="distdgl")).values()
    assert (trial.jobs["g"].gpus, trial.jobs["g"].cpu_ranks, trial.jobs["a"].gpus) == (2, {0, 1, 2, 3, 6}, 2)
    assert {name: point.scheme for name, point in trial.alone.items()} == {"g": "distdgl", "a": "dctcp"}
