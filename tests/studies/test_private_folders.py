"""A point's scripts in their private folders, mounted on this machine's own kernel as on the real clock."""

import functools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import start_fork_server

from trainbed.core.redaction import Redactor
from trainbed.hostagent.probe import start
from trainbed.studies.batch.accesses import inputs_of, read_accesses
from trainbed.studies.batch.inputs import InputCheck, mark_as_from_worker, write_inputs
from trainbed.studies.batch.isolation import keep_written, layout_findings, revise_layout
from trainbed.studies.batch.mirror import Layout, Mirror
from trainbed.studies.batch.point import Point

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
RANK = """
import ctypes, glob, os, pickle, subprocess, sys
from pathlib import Path
from fork_server import fork_for_each_client
from trainbed.hostagent.probe.accesses import Recorder
from trainbed.hostagent.script.running import enter_private_folders
sys.path.remove("")
fork_for_each_client()
CLONE_NEWUSER, CLONE_NEWNS = 0x10000000, 0x20000
maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
assert ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0
for name, text in maps.items():
    Path("/proc/self", name).write_text(text)
private, folder, source = pickle.load(sys.stdin.buffer)
enter_private_folders(private, [])
os.chdir(folder)
recorder = Recorder(str(private.ACCESSES))
recorder.watch_files()
recorder.watch_variables()
exec(source)
"""
LARGE = "x" * 2_000_000
POINT = Point("p", "p", (), "dctcp", 1, "virtual", ("a",), 1)

pytestmark = pytest.mark.skipif(
    subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0, reason="it needs user namespaces"
)


@pytest.fixture
def tmp_path():
    """A mirror links all that lies beside its folder, which in pytest's own would be that of every test so far."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@functools.cache
def forked_rank():
    return start_fork_server(sys.executable, "-Bc", RANK)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def run_point(tmp_path, files, source, writable=(), was_stopped=False):
    """What the script printed in the try that counts. The user's files must be as they were."""
    folder, root = tmp_path / "project", tmp_path / "private"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    layout, redactor = Layout({folder}, {folder / name for name in writable}), Redactor(["made-up-value"])
    for _ in range(4):
        mirror = Mirror(root, layout, redactor)
        order = pickle.dumps((mirror.private, folder, source))
        done = subprocess.run(forked_rank(), input=order, capture_output=True)
        accesses = read_accesses([mirror.private.stand_in(mirror.private.ACCESSES)])
        failure = done.stderr.decode().splitlines()[-1] if done.returncode else None
        if not revise_layout(mirror, accesses, failure, was_stopped):
            break
        shutil.rmtree(root)
    assert done.returncode == 0, done.stderr.decode()
    assert contents(folder) == files
    return SimpleNamespace(printed=done.stdout.decode().strip(), mirror=mirror, accesses=accesses, redactor=redactor)


@pytest.mark.parametrize(
    ("files", "source", "printed"),
    [
        ({"last.ckpt": "7", "checkpoint.py": ""}, "print(os.listdir()); open('last.ckpt', 'w')", "['checkpoint.py']"),
        (
            {"out/checkpoint-7/a": "", "out/log": ""},
            "print(os.listdir('out')); os.mkdir('out/checkpoint-1')",
            "['log']",
        ),
        ({"checkpoints/7.bin": "7"}, "print(os.listdir('checkpoints')); open('checkpoints/1.bin', 'w')", "[]"),
        (
            {"n": "7"},
            "n = open('n').read() if os.path.exists('n') else ''; open('n', 'w').write(n + '1'); print(n)",
            "",
        ),
        ({"s1": "", "s2": ""}, "n = [open(f) for f in os.listdir()]; open(f's{len(n) + 1}', 'w'); print(len(n))", "0"),
        ({"base.ckpt": "7"}, "print(open('base.ckpt').read())", "7"),  # it cannot do without
        ({"big": LARGE}, "open('big', 'w').write('new'); print(os.path.getsize('big'))", "3"),
        ({"big": LARGE}, "print(len(open('big', 'r+').read()))", "2000000"),
        ({"log": "old"}, "open('log', 'w').write('new'); print(open('log').read())", "new"),
        ({"env/pyvenv.cfg": ""}, "open('env/new', 'w'); print(sorted(os.listdir('env')))", "['new', 'pyvenv.cfg']"),
    ],
)
def test_a_script_starts_afresh_and_changes_nothing(tmp_path, files, source, printed):
    assert run_point(tmp_path, files, source).printed == printed


SHARDS = {f"data/{name}.pt": "x" for name in ("wiki", "books_final", "code_latest", "news_final")}
COUNT = "print(sum(len(open(name).read()) for name in glob.glob('data/*.pt')))"
RESUME = "print(open('last.pt').read() if os.path.exists('last.pt') else 0)"


@pytest.mark.parametrize(
    ("source", "was_stopped", "printed", "is_trusted"),
    [
        (COUNT, False, "4", True),
        (f"{COUNT}; {RESUME}; open('last.pt', 'w')", False, "4 0", True),
        (f"{RESUME}; 1 / len(glob.glob('data/*_*')); {COUNT}; open('last.pt', 'w')", False, "0 4", True),
        ("print(len(glob.glob('data/books_final.pt')))", False, "1", True),
        ("os.system('cat data/*.pt')", False, "xxxx", True),
        (f"{RESUME}; open('last.pt', 'w')", True, "0", True),
        ("os.listdir(); print(0)", True, "0", True),
        (RESUME, True, "0", False),  # it might have saved later
        (f"{RESUME}; open('best.pt', 'w')", False, "0", False),
        (f"{COUNT}; open('data/cache.pt', 'w')", False, "1", False),
    ],
)
def test_what_a_script_does_tells_an_input_from_a_checkpoint(tmp_path, source, was_stopped, printed, is_trusted):
    point = run_point(tmp_path, SHARDS | {"last.pt": "7"}, source, was_stopped=was_stopped)
    assert point.printed.split() == printed.split()
    assert all(finding.severity != "untrustworthy" for finding in layout_findings(point.mirror)) == is_trusted


@pytest.mark.parametrize(
    ("source", "programs"),
    [
        ("os.system('true')", {"sh"}),
        ("subprocess.run(['true']), os.popen('true').close()", {"true", "sh"}),
        ("os.execvp('true', ['true'])", {"true"}),
        ("subprocess.run([sys.executable, '-c', ''], env={})", {Path(sys.executable).name}),
        ("subprocess.run([sys.executable, '-Ic', ''], env=PROBE)", {Path(sys.executable).name}),
        ("subprocess.run([sys.executable, '-c', ''], env=PROBE)", set()),
        ("import ctypes.util, platform; ctypes.util.find_library('c'), platform.processor()", set()),
    ],
)
def test_a_point_that_ran_a_program_with_no_record_is_never_reused(tmp_path, source, programs):
    probe = {"PYTHONPATH": str(Path(start.__file__).with_name("site")), start.RECORD: os.devnull}
    point = run_point(tmp_path, {"train.py": ""}, f"PROBE = {probe}; {source}")
    assert point.accesses.programs == programs
    write_inputs(tmp_path, [], [], 0, None, point.accesses.programs)
    assert InputCheck().has_changed(POINT, tmp_path) == bool(programs)


def test_large_data_is_read_where_it_is_and_output_is_kept(folder_in_tmp):
    source = """
print(len(open('data/set.bin').read()), open('out/settings.json').read())
open('out/loss.txt', 'w').write('0.5')
open('out/arguments.txt', 'w').write('--token made-up-value')
open('../in-tmp', 'w')
"""
    point = run_point(folder_in_tmp, {"data/set.bin": LARGE, "out/settings.json": "{}"}, source, writable=["out"])
    assert point.printed == "2000000 {}" and not (folder_in_tmp / "in-tmp").exists()
    copies = [path for path in point.mirror.entries if not point.mirror.private.stand_in(path).is_symlink()]
    assert copies == [folder_in_tmp / "project/out/settings.json"]
    keep_written(point.mirror, folder_in_tmp / "result", point.redactor)
    kept = contents(folder_in_tmp / "result/written/project/out")
    assert kept.keys() == {"loss.txt", "arguments.txt.withheld"} and kept["loss.txt"] == "0.5"


def test_whatever_a_script_read_decides_whether_its_point_is_stale(tmp_path, monkeypatch):
    files = dict.fromkeys(["read.json", "by-shell.txt", "unread.txt", "shards/0", "lib/site-packages/mine/a.py"], "")
    files["unread.txt"] = LARGE
    source = """
open('read.json').read(), os.listdir('shards'), os.path.exists('optional.json'), os.system('cat by-shell.txt')
os.environ.get('WIDTH'), dict(os.environ), open('lib/site-packages/mine/a.py').read()
os.path.exists('new_final.pt'), os.path.exists('last.ckpt'), open('last.ckpt', 'w')
open('output', 'w').close(), open('output').read()
"""
    monkeypatch.setenv("UNREAD", "1")
    point = run_point(tmp_path, files, source)
    inputs = inputs_of(SimpleNamespace(clock="real", scripts=["one"]), point.accesses, point.mirror, [])

    def is_stale_after(change):
        write_inputs(tmp_path, *inputs, time.time_ns(), None)
        change()
        return InputCheck().has_changed(POINT, tmp_path)

    def is_stale_after_writing(name):
        return is_stale_after(lambda: (tmp_path / "project" / name).write_text("changed"))

    harmless = ["unread.txt", "new.txt", "last.ckpt", "output"]
    decisive = ["read.json", "by-shell.txt", "optional.json", "shards/1", "lib/site-packages/mine/b.py"]
    decisive += ["new_final.pt", "shards/2_final.pt"]
    assert list(filter(is_stale_after_writing, harmless + decisive)) == decisive
    assert not is_stale_after(lambda: monkeypatch.setenv("UNREAD", "2"))
    assert is_stale_after(lambda: monkeypatch.setenv("WIDTH", "2"))
    mark_as_from_worker(tmp_path)
    assert not InputCheck().has_changed(POINT, tmp_path)


def test_a_file_edited_during_the_run_or_a_moved_scheme_makes_a_point_stale(tmp_path):
    (tmp_path / "settings").write_text("which of two did it read?")
    write_inputs(tmp_path, [("file", str(tmp_path / "settings"))], [], time.time_ns() - 10**10, None)
    assert InputCheck().has_changed(POINT, tmp_path)
    write_inputs(tmp_path, [], [], 0, "/here")
    stale = [InputCheck().has_changed(replace(POINT, scheme_folder=name), tmp_path) for name in ("/here", "/there")]
    assert stale == [False, True]


def test_the_pipe_of_a_rank_without_root_is_no_refused_write(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as state:
        monkeypatch.setattr("trainbed.studies.batch.isolation.state_directory", lambda: Path(state))
        os.mkfifo(f"{state}/output")
        point = run_point(tmp_path, {"train.py": ""}, f"os.open('{state}/output', os.O_RDWR)")
    assert point.mirror.layout.opened == set()
