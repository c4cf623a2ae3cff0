"""The clusters file, price tables and options of `trainbed broker`."""

import json

import pytest
from harness import ROOT
from typer.testing import CliRunner

import trainbed
from trainbed.app import app
from trainbed.core.errors import InputError
from trainbed.schedulers.broker.clusters_file import read_market

EXAMPLES = ROOT / "examples/cluster"
AZURE = ROOT.parent / "shared/data/prices/azure"


def prices_of(tmp_path, gpus, table=""):
    (tmp_path / "p.csv").write_text(table)
    (tmp_path / "c.yaml").write_text(f"clusters:\n  - name: a\n    gpus:\n      - {{type: v100, {gpus}}}\n")
    return read_market(tmp_path / "c.yaml").sites[0].offers[0].prices


@pytest.mark.parametrize(
    "table",
    [
        "date,V100\n2020-02-12,1.5\n2020-02-13,3\n",
        "Prices\n\nDate;v100\n13.02.2020;3,00\n12.02.2020;1,50\n",
        "Date,V100\r\n2/12/2020,$1.50\r\n2/13/2020,$3.00",
        "time,V100\n0,1.5\n24h,3\n",
    ],
)
def test_price_tables_as_people_write_them(tmp_path, table):
    assert prices_of(tmp_path, "count: 4, price: {table: p.csv}", table).steps == ((0, 1.5), (86400, 3))


@pytest.mark.skipif(not AZURE.exists(), reason="Azure's prices are not shipped")
def test_azure_prices_are_divided_among_the_gpus_of_an_instance(tmp_path):
    price = f"{{table: {AZURE}/us_east.csv, column: NC24s v3, instances: {AZURE}/instance_mapping.csv}}"
    assert prices_of(tmp_path, f"count: 4, price: {price}").cost(0, 3600) == pytest.approx(2.4125 / 4)


@pytest.mark.parametrize(
    ("gpus", "table", "message"),
    [
        ("count: 0, price: 1", "", "'0' is not a count"),
        ("count: 4, prise: 1", "", "Did you mean 'price'"),
        ("count: 4", "", "price: it is missing"),
        ("count: 4, price: -1", "", "'-1' is not an amount"),
        ("count: 4, price: nan", "", "'nan' is not an amount"),
        ("count: 4, price: {from: {8h: 1}}", "", "Add one for '0h'"),
        ("count: 4, price: {from: {0h: 1, 8h: 2}, repeat: 8h}", "", "more than the last price's 8h"),
        ("count: 4, price: {table: p.csv}", "date,V100\n1/2/2020,1\n1/3/2020,2\n", "p.csv:2: .* month or the day"),
        ("count: 4, price: {table: p.csv}", "date,V100\n2020-01-01,1\n2020-01-02,\n", "p.csv:3: V100"),
        ("count: 4, price: {table: p.csv, column: NC24}", "date,NC24\n2020-01-01,1\n", "how many GPUs"),
    ],
)
def test_a_fault_is_reported_with_its_line(tmp_path, gpus, table, message):
    with pytest.raises(InputError, match=f"c.yaml:4: .*{message}"):
        prices_of(tmp_path, gpus, table)


@pytest.mark.parametrize("option", [{"budget": "1,000"}, {"budget": -1}, {"deadline": "90"}, {"job": "nobody"}])
def test_doubtful_options_are_refused(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        trainbed.broker(EXAMPLES / "jobs.csv", **option)


def test_the_command_takes_several_policies_and_budgets():
    options = ["--clusters", str(EXAMPLES / "clusters.yaml"), "--budget", "50,none", "--json"]
    policies = ["--policy", f"cheapest,{EXAMPLES}/first_free.py:FirstFree"]
    summary = json.loads(CliRunner().invoke(app, ["broker", str(EXAMPLES / "jobs.csv"), *policies, *options]).stdout)
    assert (summary["jobs"], summary["skipped"]) == (40, 0)
    assert [run["cost"] <= 50 for run in summary["runs"]] == [True, True, False, False]
    assert 0 < summary["on_time"] == summary["runs"][0]["on_time"] < summary["runs"][2]["on_time"]


def test_the_flags_offered_for_one_job_work_when_pasted():
    ask = ["broker", str(EXAMPLES / "jobs.csv"), "--job", "vgg16-2"]
    text = CliRunner().invoke(app, [*ask, "--deadline", "10s", "--job-budget", "1.5"]).stdout
    offers = [line.rpartition(": ")[2].split() for line in text.splitlines() if ": --deadline" in line]
    assert len(offers) == 2
    for flags in offers:
        assert json.loads(CliRunner().invoke(app, [*ask, *flags, "--json"]).stdout)["on_time"] == 1
