"""The report of a run whose bottlenecks are known, and whose jobs have awkward names."""

import csv
import json
import re
import shutil
from itertools import pairwise
from xml.etree import ElementTree

import pandas
import pytest
from browser import Chart, browsing, cells, column, fits, settle
from harness import goodput, job, run_experiment
from harness import trainbed as command

import trainbed

MOVED, SLOW_SENDER, SLOW_RECEIVER = NAMES = "<script>alert(1)</script>", "=1+1", "$x$ 'é\""
SCHEME = f"""
class Mine(Scheme):
    congestion_control, ecn = "dctcp", True

    def prepare(self):
        return [SetTimer(0.02, "move"), SetTimer(0.1, "mark")]

    def on_timer(self, event):
        if event.tag == "mark":
            return [SetThreshold(60_000)]
        path = self.cluster.jobs[{MOVED!r}].paths[0, 1]
        return [SetPath({MOVED!r}, 0, 1, next(other for other in self.cluster.paths("h0", "h4") if other != path))]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Uplinks carry 500 Mbit/s. The only job that crosses them is moved to the other spine early on."""
    folder = tmp_path_factory.mktemp("report")
    topology = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 4, "oversubscription": 4}
    done = run_experiment(
        folder,
        topology=topology | {"rate": "1G", "ecn": "150kB", "buffer": "2MB"},
        hosts={"h1": {"rate": "100M"}, "h6": {"rate": "200M"}},
        duration="200ms",
        scheme_source=SCHEME,
        jobs=[
            job(MOVED, "bulk", [0, 4], bytes="1MB"),
            job(SLOW_SENDER, "bulk", [1, 2], bytes="200kB"),
            job(SLOW_RECEIVER, "incast", [6, 5, 7], bytes="300kB", compute="5ms"),
        ],
    )
    (done.folder / "sources/mine.py").write_text("raise SystemExit('the report must not run this')")
    return done


@pytest.fixture(scope="module")
def new_uplink(run):
    first = run.table("connections").query("job == @MOVED and source == 0").ecmp_path.item().split()[2]
    return {"s2": "s0:s3", "s3": "s0:s2"}[first]


def test_socket_samples_agree_with_the_links(run):
    sockets = trainbed.read_results(run.folder).frame("sockets")
    steady = sockets.query("job == @SLOW_SENDER and time_s >= 0.05")
    first, last = steady.iloc[[0, -1]].itertuples()
    rate = 8 * (last.bytes_acked - first.bytes_acked) / (last.time_s - first.time_s)
    assert rate == pytest.approx(goodput(1e8, 9000), rel=0.02)
    assert (steady.window_bytes % (9000 - 52) == 0).all()
    # By Little's law, what is in flight is the rate times the round trip.
    moved = sockets.query("job == @MOVED and time_s >= 0.15")
    in_flight = goodput(5e8, 9000) / 8 * moved.round_trip_s.mean()
    assert moved.unacked_segments.mean() * (9000 - 52) == pytest.approx(in_flight, rel=0.2)


def test_the_page_leads_from_each_job_to_its_bottleneck(run, new_uplink):
    with browsing(run.folder / "report.html") as page:
        slowest = dict(zip(column(page, "jobs", "Job"), column(page, "jobs", "Slowest link"), strict=True))
        assert slowest == {MOVED: new_uplink, SLOW_SENDER: "h1:s0", SLOW_RECEIVER: "s1:h6"}
        assert f"“{SLOW_RECEIVER}”" in page.inner_text("h1") and "s1:h6" in page.inner_text("h1")
        assert page.locator("script").count() == 3

        page.get_by_role("button", name=MOVED).click()
        settle(page)
        titles = page.locator("figure h2").all_inner_texts()
        assert {f"Queue at {new_uplink}", f"Window of each flow of {MOVED}"} < {*titles}
        assert "ECN threshold" in Chart(page, f"queue-{new_uplink}").words()
        assert [row[2].split("(")[0] for row in cells(page, "decisions")] == ["SetPath", "SetThreshold"]
        assert SLOW_SENDER in page.locator("#timeline svg text").all_text_contents()

        # A fifth of the way along the cable from h1, whose name is below it.
        network = Chart(page, "topology")
        network.middle()
        host, switch = (network.figure.get_by_text(name, exact=True).bounding_box() for name in ("h1", "s0"))
        page.mouse.click(
            0.8 * host["x"] + 0.2 * switch["x"] + host["width"] / 2, 0.8 * (host["y"] - 6) + 0.2 * switch["y"]
        )
        settle(page)
        assert page.inner_text("#link-charts h2") == "Queue at h1:s0"

        timeline = Chart(page, "timeline")
        left, lane = timeline.pixel(110), timeline.figure.get_by_text("h0", exact=True).bounding_box()
        assert timeline.tip_at(left, lane["y"] + lane["height"] / 2).startswith(f"{MOVED}, h0\nsend to rank 1")
        timeline.drag(109, 151)
        ticks = Chart(page, f"window-{MOVED}").ticks()
        assert (min(ticks), max(ticks)) == (110, 150)

        page.set_viewport_size({"width": 380, "height": 800})
        settle(page)
        assert fits(page)


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folder = shutil.copytree(run.folder, tmp_path_factory.mktemp("exported") / "a copy")
    done = command("report", folder, "--figures", "svg", "--trace", "--json")
    assert done.returncode == 0, done.stderr
    assert str(folder / "trace.json") in json.loads(done.stdout)["files"]
    return folder


def test_the_page_is_the_same_when_rebuilt_elsewhere(run, exported):
    assert (exported / "report.html").read_bytes() == (run.folder / "report.html").read_bytes()


def test_figures_come_with_their_data_and_keep_text_as_text(exported, new_uplink):
    figures = exported / "figures"
    drawing = ElementTree.parse(figures / "iterations.svg")
    assert set(NAMES) < {item.text for item in drawing.iterfind(".//{*}text")}
    assert drawing.find(".//{*}script") is None and drawing.getroot().get("width") == "240pt"
    for path in figures.glob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)
    data = pandas.read_csv(figures / f"queue-{new_uplink.replace(':', '_')}.csv").set_index("series")
    assert set(data.pop("status")) == {"ok"}
    assert data.loc["ECN threshold"].to_numpy().tolist() == [[0, 150], [100.25, 60], [200, 60]]
    times, lengths = data.loc["queue 0"].to_numpy().T
    assert lengths[times > 150].mean() == pytest.approx(60, rel=0.3)
    loads = pandas.read_csv(figures / "topology.csv").set_index("link").load
    assert (loads["h1:s0"], loads["s0:h2"], loads["h3:s0"]) == pytest.approx((1, 0.1, 0), abs=0.02)
    assert loads[new_uplink] == pytest.approx(0.9, abs=0.03)


def test_the_trace_has_no_overlap_on_a_track(run, exported):
    events = json.loads((exported / "trace.json").read_text())["traceEvents"]
    processes = {e["args"]["name"]: e["pid"] for e in events if e["name"] == "process_name"}
    assert {f"job {name}" for name in NAMES} < set(processes)
    slices = pandas.DataFrame([event for event in events if event["ph"] == "X"]).sort_values("ts")
    for _, track in slices.groupby("tid"):
        assert all(a.ts + a.dur <= b.ts + 1e-6 for a, b in pairwise(track.itertuples()))
    assert slices.query(f"cat == 'send' and pid == {processes[f'job {MOVED}']}").tid.nunique() > 1
    computed = len(run.table("steps").query("kind == 'compute'"))
    assert computed and list(slices.query("cat == 'compute'").dur) == pytest.approx([5000] * computed, abs=0.01)


def test_a_failed_run_has_a_page_that_says_why(tmp_path):
    source = re.sub(r"return \[SetThreshold.*", "raise ValueError('<b>no</b>')", SCHEME).replace("0.02,", "9,")
    topology = {"kind": "star", "hosts": 2, "rate": "100M"}
    jobs = [job("a", "bulk", [0, 1], bytes="100kB")]
    run = run_experiment(tmp_path, "failed", topology=topology, duration="1s", scheme_source=source, jobs=jobs)
    with browsing(run.folder / "report.html") as page:
        assert page.inner_text("h1").startswith("The run failed after")
        assert "<b>no</b>" in page.get_by_role("alert").inner_text()
        assert column(page, "jobs", "Slowest link") == ["h0:s0"]
