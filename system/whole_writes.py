"""Writes one file or folder for the user: whole or not at all, and under sudo as that user's own."""

import errno
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainbed.core.errors import InputError
from trainbed.system.ownership import third_party_hold
from trainbed.system.sudo import sudo_user

DRAFT_PREFIX = ".trainbed-draft-"


def require_own(path: Path) -> None:
    """Modes are not looked at, since a VM's shared folder may show them as open to all."""
    hold = third_party_hold(path, owners_only=True) if sudo_user() else None
    if hold:
        raise InputError(f"under sudo, Trainbed will not write {path}, because {hold}. Use a folder of yours.")


def make_folders(folder: Path) -> None:
    require_own(folder)
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    if os.path.isfile(folder):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    require_own(folder)  # another user may have been quicker
    for path in missing:
        give_to_sudo_user(path)


@contextmanager
def folder_made(folder: Path) -> Iterator[None]:
    """What had to be made goes again if the block leaves it empty."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        make_folders(folder)
        yield
    finally:
        for path in missing:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes it, and keeps other commands out of it."""
    with folder_made(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --out.") from None
            except OSError:
                pass  # NFS locks no folders
            yield
        finally:
            os.close(descriptor)


def give_to_sudo_user(path: Path) -> None:
    if user := sudo_user():
        with suppress(OSError):  # it was never written, or is on a shared folder that has no owners
            os.chown(path, *user, follow_symlinks=False)


def draft_of(path: Path) -> Path:
    """A new hidden name beside it. The suffix stays, as it tells matplotlib the format."""
    return path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:16]}{path.suffix}")


def write_whole(path: Path, text: str) -> Path:
    draft = draft_of(path)
    try:
        with open(draft, "x", encoding="utf-8", errors="replace") as file:  # which follows no link
            file.write(text)
        give_to_sudo_user(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json_text(value))


def remove(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
