"""Root goes through no path that a third user controls."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, trainbed

from trainbed.core.errors import MachineError
from trainbed.system.directories import cache_directories, temporary_directory
from trainbed.testbed.guest.kernel import find_kernel, preload_beside, recipe_id

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
ME, THIRD = 1234, 4321


@pytest.fixture(autouse=True)
def under_sudo(tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(ME))
    monkeypatch.setenv("SUDO_GID", str(ME))
    folders = {"mine": (ME, 0o755), "theirs": (THIRD, 0o755), "open": (0, 0o777), "sticky": (0, 0o1777)}
    for name, (owner, mode) in (folders | {"team": (0, 0o775), "theirs/roots": (0, 0o700)}).items():
        (tmp_path / name).mkdir()
        os.chown(tmp_path / name, owner, THIRD)
        (tmp_path / name).chmod(mode)
    for name, target, owner in ("mine/to-theirs", "../theirs", ME), ("sticky/planted", "../mine", THIRD):
        (tmp_path / name).symlink_to(target)
        os.lchown(tmp_path / name, owner, owner)
    (tmp_path / "to-mine").symlink_to(tmp_path / "mine")


@pytest.mark.parametrize("path", ["new", "mine", "mine/a/b", "sticky/new", "to-mine/new"])
def test_a_cache_of_roots_or_the_sudo_users_is_used(tmp_path, monkeypatch, path):
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / path))
    assert cache_directories() == [tmp_path / path]


@pytest.mark.parametrize(
    ("path", "hold"),
    [
        ("theirs", "theirs belongs to user 4321"),
        ("theirs/roots/new", "theirs belongs to user 4321"),
        ("mine/to-theirs/new", "/theirs belongs to user 4321"),
        ("new/../theirs/new", "theirs belongs to user 4321"),
        ("sticky/planted/new", "planted belongs to user 4321"),
        ("open/new", "other users can write to .*/open"),
        ("team/new", "other users can write to .*/team"),
        ("sticky", "other users can write to .*/sticky"),
    ],
)
def test_a_cache_that_a_third_user_controls_is_refused_untouched(tmp_path, monkeypatch, path, hold):
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / path))
    before = set(tmp_path.rglob("*"))
    with pytest.raises(MachineError, match=hold):
        cache_directories()
    assert set(tmp_path.rglob("*")) == before


def test_a_kernel_that_a_third_user_owns_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / "mine"))
    (kernel := tmp_path / f"mine/guest-{recipe_id()}/linux").parent.mkdir(mode=0o755)
    kernel.touch(mode=0o755)
    assert find_kernel() == kernel
    preload_beside(kernel).touch()
    preload_beside(kernel).chmod(0o666)
    with pytest.raises(MachineError, match=r"other users can write to .*preload"):
        preload_beside(kernel)
    os.chown(kernel, THIRD, THIRD)
    with pytest.raises(MachineError, match="linux belongs to user 4321"):
        find_kernel()


@pytest.mark.parametrize(("path", "is_used"), [("mine", True), ("sticky", True), ("theirs", False), ("open", False)])
def test_a_third_users_tmpdir_is_passed_over(tmp_path, monkeypatch, path, is_used):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / path))
    assert temporary_directory() == (tmp_path / path if is_used else Path("/tmp"))


@pytest.mark.parametrize("command", ["run", "predict"])
def test_results_do_not_follow_a_third_users_link(tmp_path, command):
    done = trainbed(command, ROOT / "examples/priority.yaml", "--out", tmp_path / "sticky/planted/out")
    assert done.returncode == 2 and "planted belongs to user 4321" in done.stderr
    assert not (tmp_path / "mine/out").exists()


def test_a_report_is_not_written_in_a_third_users_results(tmp_path):
    summary = {"format": 1, "status": "ok", "jobs": {}, "queues": [], "notes": []}
    (tmp_path / "theirs/summary.json").write_text(json.dumps(summary))
    done = trainbed("report", tmp_path / "theirs", "--figures", "svg")
    assert done.returncode == 2 and "theirs belongs to user 4321" in done.stderr
