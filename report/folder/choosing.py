"""Chooses the folder for a result, refuses one that it would damage, and hands it to its owner."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainbed.core import layout
from trainbed.core.errors import InputError
from trainbed.core.layout import CAPTURES, COLUMNS, EXPERIMENT, LOGS, MANIFEST, PAGE, SOURCES, SUMMARY, TRACE, WEIGHTS
from trainbed.report.folder.format import PREDICTED, SIMULATED
from trainbed.report.folder.manifest import own_files
from trainbed.report.folder.unlisted import stored_summary
from trainbed.system.drafts import unwritable
from trainbed.system.whole_writes import DRAFT_PREFIX, give_to_sudo_user, make_folders, require_own

_OURS = (SUMMARY, EXPERIMENT, SOURCES, *COLUMNS, PAGE, TRACE, WEIGHTS, LOGS, CAPTURES)


@contextmanager
def chosen_folder(out: Path | None, file: Path) -> Iterator[Path]:
    """Without `out` a new one in results/. That is made at once, so that runs which start together get one each."""
    if out:
        yield out
        return
    parent, stem = Path("results"), f"{file.stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    is_first = not parent.exists()
    for attempt in itertools.count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            make_folders(parent)
            with suppress(FileExistsError, FileNotFoundError):
                folder.mkdir()
                break
        except OSError as error:
            raise unwritable(folder, error) from None
    give_to_sudo_user(folder)
    try:
        yield folder
    finally:
        with suppress(OSError):  # they go only if the run was refused, and so left them empty
            folder.rmdir()
            if is_first:
                parent.rmdir()


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that the run would damage."""
    _check(folder, overwrite, {"status", "jobs"} <= stored_summary(folder).keys(), "is not a result folder")


def check_prediction_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but an earlier prediction."""
    _check(folder, overwrite, holds_prediction(folder), "holds no prediction")


def check_schedule_folder(folder: Path, overwrite: bool) -> None:
    _check(folder, overwrite, holds_schedules(folder), "holds no simulated schedules")


def _check(folder: Path, overwrite: bool, holds_result: bool, complaint: str) -> None:
    require_own(folder)
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} exists and is not a folder. Choose another with --out.")
    try:
        names = {name for name in os.listdir(folder) if not name.startswith(DRAFT_PREFIX)}
        if MANIFEST in names and not names & {*layout.RECORDS, layout.BATCH_OWNER}:
            holds_result = bool(own_files(folder))  # it was removed, or a kill came while it was being replaced
        elif names and not holds_result:
            raise InputError(f"{folder} is not empty, and {complaint}. Choose a new one with --out.")
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}. Choose another with --out.") from None
    if holds_result and not overwrite:
        raise InputError(f"{folder} already holds results. Choose another with --out, or add --overwrite.")


def holds_schedules(folder: Path) -> bool:
    return stored_summary(folder).get("clock") == SIMULATED


def holds_prediction(folder: Path) -> bool:
    return stored_summary(folder).get("clock") == PREDICTED


def hand_over(folder: Path, names: Iterable[str] = _OURS) -> None:
    """Under sudo, results belong to whoever typed the command."""
    for path in (folder / name for name in names):
        for item in (path, *(path.rglob("*") if path.is_dir() and not path.is_symlink() else ())):
            give_to_sudo_user(item)
