"""Distributions of flow sizes as studies publish them, and the account of flows that overtake each other."""

from itertools import islice

import pytest
from harness import job, write_experiment

from trainbed.core.errors import InputError
from trainbed.core.layout import COLUMNS, FLOWS
from trainbed.experiment.config.loading import load
from trainbed.experiment.outcomes import tally_rows
from trainbed.workloads.flow_log import FlowEnded, FlowLog, FlowWaited

POINTS = ((0, 0), (2000, 0.25), (30_000, 0.875), (1_000_000, 1))
MEAN = 0.25 * 1000 + 0.625 * 16_000 + 0.125 * 515_000


def read(folder, text=None, **keys):
    if text is not None:
        (folder / "sizes.txt").write_bytes(text.encode())
        keys["size_cdf"] = "sizes.txt"
    jobs = [job("a", "background", [0, 1], load="30%", **keys)]
    return load(write_experiment(folder, topology={"kind": "star", "hosts": 2}, duration="1s", jobs=jobs))


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (None, {"size_cdf": [["0B", "0%"], ["2kB", "25%"], ["30kB", "87.5%"], ["1MB", "100%"]]}),
        ("0 0\n2000 25\n30000 87.5\n1000000 100\n", {}),
        ("0     0\r\n2000\t0.25  \r\n30000 .875\r\n1e+06 1\r\n\r\n", {}),
        ("74625.0\n0 0\n2000 0.25\n30000 0.875\n1000000 1.0", {}),
        ("\ufeffStorage flows\n\nbytes;cdf\n0;0\n2000;0,25\n30000;0,875\n1000000;1\n", {}),
        ('# size, share\n"0B","0%"\n2kB, 25%  # small\n30 kB,87.5%\n1MB,100%\n', {}),
        ("0 1 0\n2 1 0.25\n30 1 0.875\n1000 1 1\n", {"size_unit": "1kB"}),
    ],
)
def test_every_form_gives_the_same_distribution(tmp_path, text, keys):
    sizes = read(tmp_path, text, **keys).plan.jobs[0].traffic.sizes
    assert sizes.points == POINTS
    assert sizes.mean == pytest.approx(MEAN)


def test_a_saved_experiment_needs_no_file(tmp_path):
    loaded = read(tmp_path, "0 0\n3 33.3333333333333333\n7 99.99999\n", size_unit="1460B")
    (tmp_path / "sizes.txt").unlink()
    saved = write_experiment(tmp_path / "elsewhere", **loaded.experiment.resolved())
    assert load(saved).plan.jobs == loaded.plan.jobs


def test_no_flow_is_empty(tmp_path):
    plan = read(tmp_path, "0 0.3\n2 0.9\n1000000 1\n").plan
    assert min(flow.bytes for flow in islice(plan.jobs[0].flows(0, 1), 100)) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("size cdf\n", "sizes.txt: it has no points"),
        ("0 0\n100 0.5\n200 0.3\n300 0.2\n", "sizes.txt:3: '200 0.3' is below the point before it"),
        ("0 0\n100 0.5\n200 0.97\n", "sizes.txt:3: the shares end at '0.97'"),
        ("0 0%\n100 1%\n", "sizes.txt:2: the shares end at '1%'"),
        ("0 0\n0.5 1000\n1 9000\n", "sizes.txt:3: the shares end at '9000'. Put sizes first"),
        ("0 0\n1O0 0.5\n200 1\n", "sizes.txt:2: '1O0' is not a number"),
        ("0 0\n100\n200 1\n", "sizes.txt:2: '100' has no share"),
        ("0,\n100,0.5\n200,1\n", "sizes.txt:1: '0' has no share"),
        ("0 0 7\n200 1 9\n", "sizes.txt:1: '0 0 7' is not a point"),
        ("-5 0\n200 1\n", "sizes.txt:1: '-5' is not a number of zero or more"),
        ("0;0\n4.000;0,5\n9.000;1\n", "sizes.txt:2: the point in '4.000' could mark decimals or thousands"),
        ("0 0\n1e30 1\n", "sizes.txt:2: a size of '1e30' is over 1 TB"),
        ("6 1 0\n20 1 1\n", "sizes.txt:1: three columns are ns-2's form"),
        ("size_kB,cdf\n0,0\n20,1\n", "sizes.txt:1: 'kB' suggests that the sizes are not bytes"),
        ("0 0\n0 1\n", "its sizes are out of range"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(tmp_path, text, words):
    with pytest.raises(InputError, match=r"jobs\[0\]\.size_cdf") as error:
        read(tmp_path, text)
    assert words in str(error.value)


@pytest.mark.parametrize(("share", "is_noted"), [("74%", False), ("76%", True)])
def test_an_overloaded_link_between_switches_is_noted(tmp_path, share, is_noted):
    """Each of two hosts sends two thirds of its load across."""
    jobs = [job("a", "background", range(4), load=share, bytes="1MB")]
    notes = load(write_experiment(tmp_path, topology={"kind": "dumbbell", "hosts": 4}, duration="1s", jobs=jobs)).notes
    assert any("offers more than the link of s0:s1" in note for note in notes) == is_noted


def test_flows_that_overtake_or_wait_keep_their_own_rows(tmp_path):
    plan = read(tmp_path, "0 0\n1000000 1\n").plan
    flows = list(islice(plan.jobs[0].flows(0, 1), 4))
    end, log = flows[3].arrival, FlowLog(plan.jobs, plan.duration)
    log.note_wait(FlowWaited("a", 0, 1, 1))
    rows = [*log.record(FlowEnded("a", 0, 1, 2, end)), *log.record(FlowEnded("a", 0, 1, 0, end)), *log.close(end)]
    rows = [dict(zip(COLUMNS[FLOWS], row, strict=True)) for row in rows]
    found = [(row["bytes"], row["finished"], row["waited"]) for row in rows if row["source"] == 0]
    assert found == [(flows[2].bytes, True, False), (flows[0].bytes, True, False), (flows[1].bytes, False, True)]
    texts = {found.code: found.text for found in tally_rows(rows, plan)["a"].findings("a")}
    assert f"1 of the {len(rows)} flows of job 'a' had to wait" in texts["flows-waited"]
