"""The folder of a batch: whose it is, who is using it, and where each point's results go."""

import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.errors import InputError, RunError
from trainbed.core.layout import BATCH_OWNER
from trainbed.report.folder.choosing import hand_over
from trainbed.report.folder.manifest import remove_result, result_withheld
from trainbed.studies.batch.point import Point
from trainbed.system.whole_writes import make_folders

_OWNER, _POINTS, _SCRATCH = BATCH_OWNER, "points", ".scratch"


@dataclass(frozen=True)
class Store:
    path: Path

    @property
    def scratch(self) -> Path:
        return self.path / _SCRATCH

    def folder(self, point: Point) -> Path:
        return self.path / _POINTS / point.name

    def relocated(self, folder: str) -> Path:
        """A point's folder as it was recorded, which may have been elsewhere."""
        return self.path / _POINTS / Path(folder).name

    def set_aside(self, point: Point) -> None:
        """A result that no longer holds is kept, under a name that no point has."""
        names = (self.path / _POINTS / f"{point.name}.stale{number}" for number in itertools.count(1))
        self.folder(point).rename(next(name for name in names if not name.exists()))

    def discard(self, point: Point) -> None:
        remove_result(self.folder(point))


def is_store(path: Path) -> bool:
    return os.path.exists(path / _OWNER)


@contextmanager
def open_store(path: Path, owner: str) -> Iterator[Store]:
    """Claim a folder for `owner`, such as "a sweep of mine.yaml", and lock it. A kill releases the lock."""
    store = Store(path)
    with ExitStack() as stack:
        try:
            _refuse_foreign(path)
            make_folders(path)
            marker = stack.enter_context(open(path / _OWNER, "a+", encoding="utf-8", errors="surrogateescape"))
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            marker.seek(0)
            found = marker.read()
            if not found:
                os.write(marker.fileno(), os.fsencode(owner))  # unbuffered, or a full disk would fail its closing too
            elif found != owner:
                raise InputError(f"{path} holds {found}, and this is {owner}. Choose another folder with --out.")
            shutil.rmtree(store.scratch, ignore_errors=True)
            make_folders(store.scratch)
            make_folders(path / _POINTS)
        except BlockingIOError:
            raise InputError(f"{path} is in use by another trainbed. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"cannot use {path}: {error.strerror}. Choose another folder with --out.") from None
        hand_over(path, [_OWNER])
        try:
            with result_withheld(path):
                yield store
        except OSError as error:
            raise RunError(f"cannot go on in {path}: {error}. Put that right, and run the command again.") from None
        finally:
            shutil.rmtree(store.scratch, ignore_errors=True)


def _refuse_foreign(path: Path) -> None:
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} exists and is not a folder. Choose another with --out.")
    if path.is_dir() and any(path.iterdir()) and not (path / _OWNER).is_file():
        raise InputError(f"{path} is not empty, and this command did not make it. Choose a new folder with --out.")
