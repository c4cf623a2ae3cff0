"""Long deadlines, several price tables, and budgets that bind in `trainbed broker`."""

import json

import pytest
from harness import ROOT
from typer.testing import CliRunner

import trainbed
from trainbed.app import app
from trainbed.core.errors import InputError
from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import run_broker
from trainbed.schedulers.broker.clusters_file import read_market
from trainbed.schedulers.broker.market import Market, Offer, Site
from trainbed.schedulers.broker.prices import HOUR, Prices
from trainbed.schedulers.broker.quotes import answer
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import make_job

JOBS = ROOT / "examples/cluster/jobs.csv"
DAY = 24 * HOUR
SENDS_FIRST = """
from trainbed.schedulers.cluster.policy import Policy

class SendsFirst(Policy):
    def schedule(self, state):
        for job in state.arrived:
            state.send(job, "a")
            state.start(job)
"""


def market(prices, data_region="a", gpus=1):
    return Market((Site("a", "a", (Offer(Pool("a", "V100", gpus), prices),), 1e9, 1.0),), 30, data_region, None)


@pytest.mark.parametrize("days", [6, 30, 100])
def test_a_single_job_finds_every_cheap_night_however_late_its_deadline(days):
    nights = market(Prices([(0, 2.2), (6 * HOUR, 1.1), (14 * HOUR, 2.2)], DAY))
    job = make_job("j", 0, 1, 36 * HOUR, deadline=days * DAY)
    five_nights = 1.1 * (36 + 4 * 30 / HOUR)
    assert answer(job, nights).plan.cost == pytest.approx(five_nights)
    assert run_broker([job], "cadds", Terms(nights)).schedule.cost == pytest.approx(five_nights)


@pytest.mark.parametrize(
    ("job", "deadline", "noted"), [(None, "30d", True), (None, "2d", False), ("vgg16-2", "30d", False)]
)
def test_a_note_says_when_price_changes_are_thinned(job, deadline, noted):
    notes = trainbed.broker(JOBS, job=job, deadline=deadline).notes
    assert any("a cheaper plan may exist" in note for note in notes) == noted


def two_tables(folder, first, second):
    lines = ["clusters:"]
    for name, times in ("a", first), ("b", second):
        (folder / f"{name}.csv").write_text(f"date,V100\n{times[0]},1\n{times[1]},2\n")
        lines.append(f"  - {{name: {name}, gpus: [{{type: V100, count: 4, price: {{table: {name}.csv}}}}]}}")
    (folder / "c.yaml").write_text("\n".join(lines))
    return [prices.steps[1][0] for prices in read_market(folder / "c.yaml").prices.values()]


def test_price_tables_share_one_time_0(tmp_path):
    march = "2025-03-01", "2025-03-03"
    assert two_tables(tmp_path, march, ("2025-03-01", "2025-03-02")) == [2 * DAY, DAY]
    assert two_tables(tmp_path, ("0h", "8h"), march) == [8 * HOUR, 2 * DAY]
    with pytest.raises(InputError, match=r"c.yaml:3: .*'b.csv' begins at 2025-03-02 .* 'a.csv' at 2025-03-01"):
        two_tables(tmp_path, march, ("2025-03-02", "2025-03-03"))
    with pytest.raises(InputError, match=r"b.csv: .*Add a row for '0h'"):
        two_tables(tmp_path, march, ("8h", "20h"))


def test_the_flags_offered_raise_a_shared_budget_that_binds():
    ask = ["broker", str(JOBS), "--job", "vgg16-2"]
    text = CliRunner().invoke(app, [*ask, "--budget", "0.01"]).stdout
    offers = [line.rpartition(": ")[2].split() for line in text.splitlines() if ": --deadline" in line]
    assert offers
    for flags in offers:
        summary = json.loads(CliRunner().invoke(app, [*ask, "--budget", "0.01", *flags, "--json"]).stdout)
        assert [run["on_time"] for run in summary["runs"]] == [0, 1]


def test_a_policy_may_start_a_job_whose_transfer_could_not_be_paid_for(tmp_path):
    (tmp_path / "mine.py").write_text(SENDS_FIRST)
    jobs = [make_job(f"j{budget}", 0, 1, HOUR, deadline=DAY, budget=budget, data_bytes=5e9) for budget in (1, 10)]
    run = run_broker(jobs, f"{tmp_path}/mine.py:SendsFirst", Terms(market(Prices([(0, 1.0)]), "elsewhere")))
    assert (run.on_time, run.refusals) == (1, {"over its own budget": 1})


@pytest.mark.parametrize("sizes", [(1, 6), (6, 1), (9, 0.5)])
def test_a_costly_job_gets_the_money_that_no_cheap_ones_come_for(sizes):
    jobs = [make_job(f"j{i}", i, 1, hours * HOUR, deadline=DAY) for i, hours in enumerate(sizes)]
    assert run_broker(jobs, "cadds", Terms(market(Prices([(0, 1.0)])), 10)).on_time == 2


@pytest.mark.parametrize(("hours", "met", "cost"), [(4, 2, 3 + 30 / HOUR), (3, 1, 2)])
def test_a_running_job_gives_way_only_if_it_stays_on_time_with_its_restart(hours, met, cost):
    jobs = [make_job("a", 0, 1, 2 * HOUR, deadline=hours * HOUR), make_job("b", 600, 1, HOUR, deadline=600 + HOUR)]
    run = run_broker(jobs, "cadds", Terms(market(Prices([(0, 1.0)]))))
    assert (run.on_time, run.schedule.cost) == (met, pytest.approx(cost))


@pytest.mark.parametrize("policy", ["fifo", "edf", "cheapest", "fastest"])
def test_a_queued_jobs_data_travels_while_another_job_has_the_gpus(policy):
    jobs = [make_job(f"j{i}", 0, 1, HOUR, deadline=40 + i * HOUR, data_bytes=5e9) for i in (1, 2, 3)]
    assert run_broker(jobs, policy, Terms(market(Prices([(0, 1.0)]), "elsewhere"))).on_time == 3
