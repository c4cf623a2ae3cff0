"""Changes several of the user's files as one step: all of them, or none."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from trainbed.core.errors import InputError, is_out_of_space
from trainbed.system.interrupts import signals_held
from trainbed.system.whole_writes import DRAFT_PREFIX, draft_of, folder_made, give_to_sudo_user, locked, remove


class Drafts:
    """Each new file is written in full under a hidden name, beside its place. `commit` then only renames."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self.new: dict[Path, Path] = {}  # each file's draft, in the order in which they will appear
        self._leaving: dict[Path, bool] = {}  # whether it is kept under another name
        self._emptied: set[Path] = set()
        self.latest = Path()  # for messages, as a failed write does not name its file

    def of(self, path: Path) -> Path:
        """Where to write what is to become `path`."""
        if os.path.abspath(path) in map(os.path.abspath, self.new):
            raise InputError(f"{path} would be written twice. Choose another name for one of the two.")
        self.latest = path
        self._cleanup.enter_context(folder_made(path.parent))
        self.new[path] = draft_of(path)
        self._cleanup.callback(_discard, self.new[path])
        return self.new[path]

    def write(self, path: Path, content: str | bytes) -> Path:
        self.of(path).write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        return path

    def lock(self, folder: Path) -> None:
        """Keeps other commands out of it until this change is over."""
        self.latest = folder
        self._cleanup.enter_context(locked(folder))

    def remove(self, path: Path) -> None:
        self._leaving[path] = False

    def set_aside(self, path: Path) -> None:
        self._leaving[path] = True

    def tidy(self, folders: set[Path]) -> None:
        """They go if the change leaves them empty."""
        self._emptied |= folders

    def postpone(self, path: Path) -> None:
        self.new[path] = self.new.pop(path)

    def commit(self) -> None:
        kept = {path: _spare_name(path) for path, is_kept in self._leaving.items() if is_kept}
        removed = {path: draft_of(path) for path, is_kept in self._leaving.items() if not is_kept}
        with ExitStack() as undo:

            def rename(source: Path, target: Path) -> None:
                source.rename(target)
                undo.callback(target.rename, source)

            for path, target in (removed | kept).items():
                self.latest = path
                rename(path, target)
            for path, draft in self.new.items():
                self.latest = path
                if path.is_file():
                    with suppress(OSError):  # a shared folder may have no modes
                        shutil.copymode(path, draft)
                    removed[path] = draft_of(path)
                    rename(path, removed[path])
                give_to_sudo_user(draft)
                rename(draft, path)
            undo.pop_all()
        for hidden in removed.values():
            _discard(hidden)
        for folder in self._emptied:
            with suppress(OSError):
                folder.rmdir()
        for path, spare in kept.items():
            print(f"trainbed: {path} was not as Trainbed wrote it, so it is kept as {spare.name}.", file=sys.stderr)


@contextmanager
def all_or_nothing(within: Drafts | None = None) -> Iterator[Drafts]:
    """The drafts are committed if the block succeeds. With `within`, the block is part of that larger change."""
    if within:
        yield within
        return
    with ExitStack() as cleanup:
        drafts = Drafts(cleanup)
        try:
            yield drafts
            with signals_held():
                drafts.commit()
        except OSError as error:
            is_named = error.filename and DRAFT_PREFIX not in str(error.filename)
            raise unwritable(error.filename if is_named else drafts.latest, error) from None


def unwritable(path: Path, error: OSError) -> InputError:
    remedy = "Free some space" if is_out_of_space(error) else "Put that right"
    cause = error.strerror or error
    return InputError(f"{path}: cannot write it: {cause}. Nothing was replaced. {remedy}, or choose another place.")


def named_file(path: Path) -> Path:
    """The file that a user means by this name. Renaming over a link or a device would destroy that."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a plain file, and is left as it is. Choose another name.")
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


def save_file(path: Path, text: str, overwrite: bool) -> None:
    """For an --out that names one file."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another with --out, or add --overwrite.")
    with all_or_nothing() as drafts:
        drafts.write(named_file(path), text)


def _spare_name(path: Path) -> Path:
    spare = path.with_stem(f"{path.stem}.kept")
    numbers = count(2)
    while os.path.lexists(spare):
        spare = path.with_stem(f"{path.stem}.kept-{next(numbers)}")
    return spare


def _discard(hidden: Path) -> None:
    with suppress(OSError):
        remove(hidden.parent, [hidden.name])
