"""Whatever writes a result does so whole or not at all: on a full disk, when a rename fails, and at a kill."""

import errno
import itertools
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from drawing import share_converter
from folders import contents, room_left, small_disk
from harness import ROOT, TRAINBED, job, write_experiment
from made_up_runs import begin_result

import trainbed
from trainbed.commands.scheduling import broker, cluster
from trainbed.experiment.config.loading import load
from trainbed.report.wireshark import kit
from trainbed.starter import write_example
from trainbed.studies.batch import running
from trainbed.system.drafts import save_file

RELEASE = ROOT / "tests/released/0.1.0"
TRACE = ROOT / "examples/cluster/jobs.csv"
PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


def experiment(place, version):
    work = [job("a", "bulk", [0, 1], bytes="1MB", iterations=50 * version)]
    return write_experiment(place / f"input{version}", topology={"kind": "star", "hosts": 2}, jobs=work)


# Each writes version 1 of its result in `out`, and then version 2 over it.
def start_a_run(out, version, inputs):
    begin_result(out, load(experiment(inputs, version)), overwrite=True)


def predict(out, version, inputs):
    trainbed.predict(experiment(inputs, version), out=out, overwrite=True)


def simulate_a_cluster(out, version, inputs):
    cluster(TRACE, gpus=16 * version, policy="fifo", out=out, overwrite=True)


def simulate_a_broker(out, version, inputs):
    broker(TRACE, policy=["fifo", "edf"][version - 1], out=out, overwrite=True)


def save_a_plan_or_profile(out, version, inputs):
    save_file(out / "named", "text\n" * 2000 * version, overwrite=True)


def init(out, version, inputs):
    write_example(["starter", "own-scheme"][version - 1], out / f"new{version}/mine.yaml")


def report(out, version, inputs):
    if version == 1:
        shutil.copytree(RELEASE / "run", out)
    trainbed.report(out, trace=version == 2)


def install_for_wireshark(out, version, inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(out))
        patch.setenv("WIRESHARK_CONFIG_DIR", str(out / "settings"))
        installed = kit.install(overwrite=True)
    if version == 1:
        installed.dissector.write_text("an older one")


WRITERS = [
    start_a_run,
    predict,
    simulate_a_cluster,
    simulate_a_broker,
    save_a_plan_or_profile,
    init,
    report,
    install_for_wireshark,
]


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with small_disk(tmp_path / "disk") as path:
        yield path


def fails_cleanly_until_there_is_room(disk, write):
    before = contents(disk)
    for pages in (0, *(3**power for power in range(7))):
        try:
            with room_left(disk, pages * PAGE_SIZE):
                write()
        except trainbed.InputError as error:
            assert str(error).startswith(str(disk / "out")) and "No space left on device" in str(error)
            assert "draft" not in str(error) and contents(disk) == before
        else:
            assert pages > 0 and contents(disk) != before
            return
    raise AssertionError("it never fitted")


@pytest.mark.parametrize("write", WRITERS)
def test_on_a_full_disk_the_old_result_stays_and_nothing_is_added(tmp_path, disk, write):
    write(disk / "out", 1, tmp_path)
    fails_cleanly_until_there_is_room(disk, lambda: write(disk / "out", 2, tmp_path))


@pytest.mark.parametrize("write", [predict, simulate_a_cluster, init])
def test_on_a_full_disk_not_even_a_folder_is_left(tmp_path, disk, write):
    fails_cleanly_until_there_is_room(disk, lambda: write(disk / "out/new", 1, tmp_path))


def test_the_page_and_all_its_figures_come_together(disk, monkeypatch):
    share_converter(monkeypatch)
    shutil.copytree(RELEASE / "compare", disk / "out")
    trainbed.report(disk / "out")
    before = contents(disk)
    with room_left(disk, len(before["out/report.html"]) + 4 * PAGE_SIZE), pytest.raises(trainbed.InputError) as error:
        trainbed.report(disk / "out", figures="svg")
    assert "/figures/" in str(error.value) and contents(disk) == before


@pytest.mark.parametrize(
    ("kind", "keys"), [("sweep", {"seeds": [1]}), ("compare", {"schemes": ["dctcp"], "repeats": 1})]
)
def test_a_batch_that_cannot_write_its_table_keeps_the_old_one(tmp_path, disk, monkeypatch, kind, keys):
    """Its points stay pending, as only the table is at issue."""
    monkeypatch.setattr(running, "unfinished", lambda *_: [])
    batch, file = getattr(trainbed, kind), experiment(tmp_path, 1)
    batch(file, out=disk / "out", **keys)
    fails_cleanly_until_there_is_room(
        disk, lambda: batch(file, out=disk / "out", settings={"jobs.a.bytes": "2MB"}, **keys)
    )


def test_results_are_not_replaced_if_their_export_fails(tmp_path):
    simulate_a_cluster(tmp_path / "out", 1, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(trainbed.InputError, match="no job ever trains on more than one node"):
        cluster(TRACE, policy="sjf", out=tmp_path / "out", export=tmp_path / "m.yaml", overwrite=True)
    assert contents(tmp_path) == before


def at_rename(monkeypatch, number, act):
    renames, rename = itertools.count(), Path.rename
    monkeypatch.setattr(Path, "rename", lambda *paths: act() if next(renames) == number else rename(*paths))


def test_a_rename_that_fails_is_undone_with_all_before_it(tmp_path, monkeypatch):
    def refuse():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = tmp_path / "out"
    start_a_run(out, 1, tmp_path)
    (out / "experiment.yaml").write_text("edited")
    before = contents(out)
    for number in itertools.count():
        with monkeypatch.context() as patch:
            at_rename(patch, number, refuse)
            try:
                start_a_run(out, 2, tmp_path)
            except trainbed.InputError:
                assert contents(out) == before
            else:
                break
    assert number >= 2 * len(before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_kill_leaves_a_summary_beside_another_results_tables(tmp_path, monkeypatch):
    old, new = (trainbed.predict(experiment(tmp_path, version)) for version in (1, 2))
    for number in itertools.count():
        out = tmp_path / f"out{number}"
        old.save(out)
        before = contents(out)
        if not (child := os.fork()):
            try:
                at_rename(monkeypatch, number, lambda: os._exit(9))
                new.save(out, overwrite=True)
            finally:
                os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
        assert not (out / "summary.json").exists() or before.items() <= contents(out).items()
        new.save(out, overwrite=True)
        assert contents(out).keys() == before.keys()
    assert number >= 6


def test_a_named_file_is_written_through_its_link_and_keeps_its_mode(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    save_file(tmp_path / "link", "new", overwrite=True)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


def test_what_is_no_plain_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(trainbed.InputError, match="not a plain file"):
        save_file(tmp_path / "pipe", "new", overwrite=True)
    assert (tmp_path / "pipe").is_fifo()


def test_output_that_does_not_fit_is_an_error_in_words(tmp_path):
    command = [TRAINBED, "init", tmp_path / "mine.yaml"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert done.returncode == 1
    assert done.stderr == "trainbed: cannot write its output: No space left on device. Free some space.\n"
