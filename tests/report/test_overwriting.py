"""A new result removes what Trainbed wrote in its folder, and nothing that the user put there or changed."""

import hashlib
import json
import shutil

import pytest
from folders import add_files, contents
from harness import ROOT, job, write_experiment
from made_up_runs import begin_result, skip_drawing

import trainbed
from trainbed.commands.scheduling import cluster
from trainbed.experiment.config.loading import load
from trainbed.report.folder.manifest import move_result, seal
from trainbed.studies.batch import running
from trainbed.studies.batch.point import make_point
from trainbed.studies.batch.store import Store
from trainbed.system.whole_writes import locked

RELEASE = ROOT / "tests/released/0.1.0"
SCHEME = "class Mine(Scheme):\n    pass\n"
USERS = dict.fromkeys(
    (
        *("notes.txt", "captures/h0-marked.pcapng", "captures/h1.pcapng", "logs/mine.log", "logs/old/guest.log"),
        *("sources/helper.py", "gnn-weights/best.npz", "figures/mine.pdf", "plots/iteration-time-by-hand.png"),
    ),
    b"the user's",
)
STREAMED = dict.fromkeys(("steps.csv", "logs/guest.log", "captures/h0.pcapng", "captures/trainbed.lua"), b"measured\n")
AT_THE_START = {".trainbed-files", "summary.json", "experiment.yaml", "links.csv", "paths.csv"}


def loaded(place, **keys):
    work = [job("a", "bulk", [0, 1], bytes="1MB", iterations=1)]
    return load(write_experiment(place / "input", topology={"kind": "star", "hosts": 2}, jobs=work, **keys))


def files_in(folder):
    return {name: content for name, content in contents(folder).items() if content is not False}


def left_after_overwriting(folder, experiment):
    begin_result(folder, experiment, overwrite=True)
    return {name: content for name, content in files_in(folder).items() if name not in AT_THE_START}


@pytest.fixture
def killed(tmp_path):
    begin_result(tmp_path / "out", loaded(tmp_path, scheme_source=SCHEME, capture=["h0"]), overwrite=False)
    add_files(tmp_path / "out", STREAMED)
    return tmp_path / "out"


@pytest.fixture
def finished(killed):
    seal(killed)
    return killed


@pytest.mark.parametrize("earlier", ["killed", "finished"])
def test_all_of_the_earlier_run_goes_and_all_of_the_users_stays(tmp_path, request, earlier):
    out = request.getfixturevalue(earlier)
    add_files(out, USERS)
    assert left_after_overwriting(out, loaded(tmp_path)) == USERS


def test_folders_that_held_only_ours_go(tmp_path, finished):
    begin_result(finished, loaded(tmp_path), overwrite=True)
    assert contents(finished).keys() == AT_THE_START


def test_a_changed_file_stays_where_it_is_if_its_name_is_free(tmp_path, finished):
    changed = {"captures/h0.pcapng": b"commented", "sources/mine.py": b"edited"}
    add_files(finished, changed)
    assert left_after_overwriting(finished, loaded(tmp_path)) == changed


def test_a_file_that_is_in_the_way_is_renamed_and_named(tmp_path, finished, capsys):
    in_the_way = {"sources/mine.py": b"edited", "captures/h1.pcapng": b"saved", "events.csv": b"calendar"}
    add_files(finished, in_the_way | {"events.kept.csv": b"older"})
    left = left_after_overwriting(finished, loaded(tmp_path, scheme_source=SCHEME, capture=["h1"]))
    assert left == {
        "sources/mine.py": (tmp_path / "input/mine.py").read_bytes(),
        "sources/mine.kept.py": b"edited",
        "captures/h1.kept.pcapng": b"saved",
        "events.kept.csv": b"older",
        "events.kept-2.csv": b"calendar",
    }
    assert "mine.kept.py" in capsys.readouterr().err


def test_an_edited_source_that_is_run_where_it_lies_stays_the_users(tmp_path, finished):
    edited = {"sources/mine.py": (finished / "sources/mine.py").read_bytes() + b"# an idea\n"}
    add_files(finished, edited)
    assert left_after_overwriting(finished, load(finished / "experiment.yaml")) == edited
    assert left_after_overwriting(finished, loaded(tmp_path)) == edited


def test_a_link_where_the_run_needs_a_folder_is_refused(tmp_path, finished):
    shutil.move(finished / "captures", tmp_path / "elsewhere")
    (finished / "captures").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path / "elsewhere")
    with pytest.raises(trainbed.InputError, match="captures is a link"):
        begin_result(finished, loaded(tmp_path, capture=["h0"]), overwrite=True)
    assert contents(tmp_path / "elsewhere") == before and (finished / "steps.csv").exists()


def test_a_manifest_cannot_name_what_lies_outside(tmp_path, finished):
    (tmp_path / "thesis.tex").write_text("mine")
    (finished / "up").symlink_to(tmp_path)
    names = ["../thesis.tex", str(tmp_path / "thesis.tex"), "up/thesis.tex", "", "."]
    (finished / ".trainbed-files").write_text(json.dumps(dict.fromkeys(names)))
    begin_result(finished, loaded(tmp_path), overwrite=True)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_in_a_released_folder_its_own_records_say_what_was_written(tmp_path):
    out = shutil.copytree(RELEASE / "run", tmp_path / "out")
    settings = (out / "experiment.yaml").read_text().replace("capture: []", "capture: [h0, 's0:s1']")
    ours = STREAMED | dict.fromkeys(("captures/s0-s1.pcapng", "report.html", "figures/a.pdf", "figures/a.csv"), b"")
    add_files(out, ours | USERS | {"experiment.yaml": settings.encode(), "figures/captions.csv": b"figure\na\n"})
    assert left_after_overwriting(out, loaded(tmp_path)) == USERS


@pytest.mark.parametrize("has_new_page", [False, True])
def test_a_released_profile_goes_unless_it_was_edited(tmp_path, has_new_page):
    out = shutil.copytree(RELEASE / "run", tmp_path / "out")
    profiles = {f"sources/profile-{hashlib.sha256(text).hexdigest()[:8]}.json": text for text in (b"{}", b"[]")}
    add_files(out, profiles)
    if has_new_page:
        trainbed.report(out)
    edited = {min(profiles): b"edited"}
    add_files(out, edited)
    assert left_after_overwriting(out, loaded(tmp_path)) == edited


def test_a_report_replaces_a_released_page_and_keeps_a_figure_that_was_touched_up(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    out = shutil.copytree(RELEASE / "compare", tmp_path / "out")
    (out / "report.html").write_text("the old page")
    drawing = next(path for path in trainbed.report(out, figures="svg") if path.suffix == ".svg")
    drawn = contents(out)
    assert b"the old page" not in drawn.values()
    drawing.write_text("touched up")
    trainbed.report(out, figures="svg")
    assert contents(out) == drawn | {f"figures/{drawing.stem}.kept.svg": b"touched up"}


def test_a_point_that_runs_again_keeps_the_users_files_here_or_on_dask(tmp_path):
    experiment, store = loaded(tmp_path, capture=["h0"]), Store(tmp_path / "sweep")
    point = make_point("", experiment)
    begin_result(store.folder(point), experiment, overwrite=False)
    store.discard(point)
    assert not store.folder(point).exists()

    begin_result(store.folder(point), experiment, overwrite=False)
    add_files(store.folder(point), STREAMED | USERS)
    store.discard(point)
    assert files_in(store.folder(point)).keys() == {*USERS, ".trainbed-files"}
    begin_result(store.folder(point), experiment, overwrite=False)
    store.discard(point)

    came_back = shutil.copytree(RELEASE / "run", tmp_path / "from the worker")
    measured = files_in(came_back)
    move_result(came_back, store.folder(point))
    assert (measured | USERS).items() <= files_in(store.folder(point)).items()


def test_a_resumed_sweep_replaces_a_released_table_and_keeps_an_edited_one(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "unfinished", lambda *_: [])  # only the table is at issue
    out, file = shutil.copytree(RELEASE / "sweep", tmp_path / "out"), tmp_path / "input/experiment.yaml"
    (out / ".trainbed-batch").write_text(f"a sweep of {file.name}")
    loaded(tmp_path)
    add_files(out, USERS)
    trainbed.sweep(file, seeds=[1], out=out)
    assert not list(out.glob("*.kept*"))
    (out / "sweep.csv").write_text("with my column")
    trainbed.sweep(file, seeds=[1, 2], out=out)
    assert (USERS | {"sweep.kept.csv": b"with my column"}).items() <= files_in(out).items()
    assert len(trainbed.read_results(out).rows) == 2 and not list(out.glob(".trainbed-draft*"))


def test_a_prediction_is_replaced_only_when_asked(tmp_path):
    loaded(tmp_path)
    file, out = tmp_path / "input/experiment.yaml", tmp_path / "out"
    trainbed.predict(file, out=out)
    add_files(out, USERS)
    before = contents(out)
    with pytest.raises(trainbed.InputError, match="add --overwrite"):
        trainbed.predict(file, out=out, seed=2)
    assert contents(out) == before
    trainbed.predict(file, out=out, seed=2, overwrite=True)
    assert json.loads((out / "summary.json").read_text())["seed"] == 2 and USERS.items() <= files_in(out).items()


def test_an_export_inside_the_result_folder_outlives_the_result(tmp_path):
    options = {"gpus": 16, "gpus_per_node": 2, "policy": "fifo", "out": tmp_path, "overwrite": True}
    cluster(ROOT / "examples/cluster/jobs.csv", export=tmp_path / "moment.yaml", **options)
    cluster(ROOT / "examples/cluster/jobs.csv", **options)
    assert load(tmp_path / "moment.yaml").plan.jobs


def test_a_folder_that_another_command_is_writing_is_refused(tmp_path):
    loaded(tmp_path)
    with locked(tmp_path / "out"), pytest.raises(trainbed.InputError, match="in use by another run"):
        trainbed.predict(tmp_path / "input/experiment.yaml", out=tmp_path / "out", overwrite=True)
