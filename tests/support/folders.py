"""Folders as tests compare them, and a small disk that can really be filled."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


def contents(folder):
    """Every file's bytes and every folder, hidden ones too, by relative path."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def add_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@contextmanager
def small_disk(mount_point):
    """A tmpfs of 4 MB. It is mounted in a namespace of its own, and reached through the process that holds that."""
    private = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c"]
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && cat'
    with subprocess.Popen([*private, script, mount_point], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot mount a small disk")
        yield Path(f"/proc/{holder.pid}/root{mount_point}")


@contextmanager
def room_left(disk, size):
    state = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(state.f_bavail * state.f_frsize - size))
    try:
        yield
    finally:
        (disk / "filler").unlink()
