"""A grid is read as written, checked whole, and its points are known by what they would run."""

import sys

import pytest
from harness import job, trainbed, write_experiment

import trainbed as api
from trainbed.studies.batch import point as point_module
from trainbed.studies.sweep.expansion import expand
from trainbed.studies.sweep.grid import Grid, parse_grid, parse_seeds, split_values
from trainbed.studies.sweep.quantities import as_quantity

KEYS = {"topology": {"kind": "star", "hosts": 3}, "jobs": [job("a", "bulk", [0, 1], bytes="1MB", iterations=1)]}


def names(file, **grid):
    return [item.point.name for item in expand(file, Grid(**grid))]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1MB, 8MB", ["1MB", "8MB"]),
        ("[h0, h1],[h0,h2]", ["[h0, h1]", "[h0,h2]"]),
        ("{a: [1, 2], b: 3},null", ["{a: [1, 2], b: 3}", "null"]),
        ("'a,b',\"c,]\",it's,o'clock", ["'a,b'", '"c,]"', "it's", "o'clock"]),
    ],
)
def test_values_split_at_outer_commas(text, values):
    assert split_values(text) == values


def test_a_grid_is_every_combination():
    grid = parse_grid(["x=1,2", "y=a,b,c"], "dctcp,cubic", "1-2, 7")
    labels = [cell.label for cell in grid.cells()]
    assert len(set(labels)) == 36 and labels[2] == "x=1 y=a scheme=dctcp seed=7"
    assert parse_seeds("0,3-5") == [0, 3, 4, 5]


@pytest.mark.parametrize(
    ("values", "unit", "amounts"),
    [
        (("10G", "500Mbit/s"), "bit/s", [10**10, 5 * 10**8]),
        (("1MiB", "2kB"), "B", [2**20, 2000]),
        (("0s", "10us"), "s", [0, 1e-5]),
        (("1%",), "fraction", [0.01]),
        (("4", "16"), "", [4, 16]),
    ],
)
def test_quantities_become_numbers(values, unit, amounts):
    assert (as_quantity(values).unit, list(as_quantity(values).amounts.values())) == (unit, amounts)
    assert as_quantity((*values, "null")) is None


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--vary", "jobs.a.bytes=1MB,8", "--seeds", "4"], "point 'jobs.a.bytes=8 seed=4' is not valid"),
        (["--vary", "jobs.a.bites=1MB"], "--vary jobs.a.bites=1MB: jobs[0].bites: unknown key"),
        (["--vary", "jobs.a.hosts=[h0,h1],[h0,h9]"], "unknown host 'h9'"),
        (["--vary", "jobs.a.bytes=1MB,1000kB"], "are the same experiment"),
        (["--vary", "jobs.a.bytes=1MB,"], "a value is empty"),
        (["--vary", "jobs.a.bytes"], "write KEY=VALUE,VALUE"),
        (["--vary", "noise=true", "--set", "noise=false"], "both varied and set"),
        (["--vary", "seed=1,2"], "use --seeds"),
        (["--schemes", "dctcp,cubik"], "Did you mean 'cubic'?"),
        (["--seeds", "5-1"], "rising ranges"),
        (["--seeds", "1-999999999999"], "too many"),
        (["--seeds", "1-9000", "--schemes", "dctcp,reno"], "18000 points"),
        (["--seeds", "1-2", "--seed", "3"], "Keep one"),
        (["--jobs", "0"], "use 1 or more"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, arguments, said):
    done = trainbed("sweep", write_experiment(tmp_path, **KEYS), "--out", tmp_path / "out", *arguments)
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_python_values_are_read_as_the_file_would_be(tmp_path):
    with pytest.raises(api.InputError, match=r'jobs.a.hosts=\["h0", "h9"\] noise=false seed=1'):
        vary = {"jobs.a.hosts": [["h0", "h1"], ("h0", "h9")], "noise": [False, None]}
        api.sweep(write_experiment(tmp_path, **KEYS), vary=vary, seeds=range(1, 3), out=tmp_path / "out")


def test_a_missing_dask_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(api.MachineError, match=r"\[dask\]"):
        api.sweep(write_experiment(tmp_path, **KEYS), scheduler="127.0.0.1:1", out=tmp_path / "out")


def test_a_point_keeps_its_name_however_it_is_reached(tmp_path):
    source = "class Mine(Scheme): pass"
    here, there = (write_experiment(tmp_path / place, source, **KEYS) for place in ("here", "there"))
    grown = names(there, vary={"jobs.a.bytes": ["2MB", "1000kB"]}, seeds=[1, 2])
    assert names(here) == [grown[2]] and len(set(grown)) == 4


def test_any_edit_that_matters_renames_a_point(tmp_path, monkeypatch):
    found = names(write_experiment(tmp_path, "class Mine(Scheme): pass", **KEYS))
    found += names(write_experiment(tmp_path, "class Mine(Scheme): ecn = True", **KEYS))
    found += names(file := write_experiment(tmp_path, "class Mine(Scheme): ecn = True", noise=False, **KEYS))
    monkeypatch.setattr(point_module, "trainbed_identity", lambda: "a later one")
    assert len({*found, *names(file)}) == 4
