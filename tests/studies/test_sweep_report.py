"""The table and plots of a sweep whose points are all finished."""

import json
import re
from xml.etree import ElementTree

import pandas
import pytest
from drawing import share_converter
from harness import job, write_experiment
from made_up_runs import skip_run_pages

import trainbed
from trainbed.studies.batch.inputs import write_inputs
from trainbed.studies.batch.records import empty_summary
from trainbed.studies.batch.store import open_store
from trainbed.studies.sweep.expansion import expand
from trainbed.studies.sweep.grid import Grid
from trainbed.studies.sweep.plots import sweep_plots

NAME = r"=$\frac{x$ <b>"
GRID = {
    "vary": {"topology.rate": ["10G", "1G", "100G"], "capture": ["[]", "[h0, h1]"]},
    "schemes": ["dctcp", "cubic"],
    "seeds": [1, 2, 3],
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """An iteration takes `seed` ms, but seed 3 goes wrong and takes a second."""
    folder = tmp_path_factory.mktemp("sweep")
    file = write_experiment(
        folder, topology={"kind": "star", "hosts": 2}, jobs=[job(NAME, "ping", [0, 1], iterations=2)]
    )
    with open_store(folder / "out", f"a sweep of {file.name}") as store:
        for point in (item.point for item in expand(file, Grid(**GRID))):
            bad = "failed" if point.scheme == "cubic" else "untrustworthy"
            summary = empty_summary(point, *(("ok", "") if point.seed < 3 else (bad, "one line,\nand another")))
            summary["jobs"][NAME]["iteration_s"] = [point.seed / 1000 if point.seed < 3 else 1] * 2
            store.folder(point).mkdir()
            (store.folder(point) / "summary.json").write_text(json.dumps(summary))
            write_inputs(store.folder(point), portable=(), machine=(), began_ns=0, scheme_folder=None)
    with pytest.MonkeyPatch.context() as patch:
        skip_run_pages(patch)
        share_converter(patch)
        return trainbed.sweep(file, out=store.path, **GRID)


def test_the_table_labels_every_point(result):
    table = pandas.read_csv(result.table)
    assert result.reused == len(table) == 36
    assert result.statuses == table.status.value_counts().to_dict() == {"ok": 24, "untrustworthy": 6, "failed": 6}
    assert set(table["topology.rate (bit/s)"]) == {10**9, 10**10, 10**11} and set(table.capture) == {"[]", "[h0, h1]"}
    assert set(table.job) == {f"'{NAME}"} and set(table.reason.dropna()) == {"one line, and another"}
    assert table[table.status == "failed"].mean_iteration_s.isna().all()
    assert table[table.status == "ok"].mean_iteration_s.mean() == pytest.approx(0.0015)


def test_panels_average_only_seeds_that_are_ok(result):
    panels = [plot for plot in sweep_plots(result) if plot.x_label.startswith("topology.rate")]
    assert [panel.title for panel in panels] == [f"Job {NAME}, capture=[]", f"Job {NAME}, capture=[h0, h1]"]
    drawn = {series.label: (series.low, series.y, series.high) for series in panels[0].series}
    assert drawn == dict.fromkeys(GRID["schemes"], ([1] * 3, [1.5] * 3, [2] * 3))


def test_plots_keep_text_as_text_and_quantities_in_order(result):
    assert [path.suffix for path in result.plots] == [".png", ".svg"] * 2
    texts = list(ElementTree.parse(result.plots[1]).getroot().itertext())
    assert "Iteration time, measured on packets, virtual clock" in texts
    assert f"Job {NAME}, capture=[]" in texts and "Left out: 3 untrustworthy, 3 failed." in texts
    assert f"Status: {result.status}" in texts
    assert texts[:4] == ["1G", "10G", "100G", "topology.rate (log scale)"]


def test_a_mean_is_drawn_at_its_place_on_the_axis(result):
    def height(item):
        return float(re.match(r"translate\([^,]+,([^)]+)", item.get("transform"))[1])

    groups = [group for group in ElementTree.parse(result.plots[1]).iterfind(".//{*}g[@class]") if len(group)]
    axis = next(group for group in groups if "role-axis-label" in group.get("class") and group[0].text == "0.0")
    grid = next(group for group in groups if "role-axis-grid" in group.get("class"))
    heights = {label.text: height(line) for label, line in zip(axis, grid, strict=True)}
    *_, means = (group for group in groups if "mark-symbol role-mark" in group.get("class"))
    assert heights["0.0"] - heights["1.5"] > 100
    assert list(map(height, means)) == pytest.approx([heights["1.5"]] * 6, abs=1)
