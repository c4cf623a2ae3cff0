"""Builds a point's private folders: copies of the user's small files, and links to read-only originals for the rest."""

import os
import re
import shutil
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainbed.core.redaction import Redactor
from trainbed.studies.batch.store import is_store
from trainbed.system.whole_writes import give_to_sudo_user
from trainbed.workloads.script import PrivateFolders

TMP = Path("/tmp")
_LARGEST_COPY, _MOST_COPIED = 1_000_000, 50_000_000
_MOST_ENTRIES = 5000  # past this many, a whole folder is one link
_LONG_AGO_NS = 0
_SAYS_SO = re.compile(r"(?i)(?<![a-z])(checkpoint|ckpt|chkpt)s?(?![a-z])")
_SAYS_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(snapshot|last|latest|best|final|resume|state|model|weights|optim|optimi[sz]er|epoch|step|iter)"
    r"(?![a-z])"
)
_WEIGHTS = (".pt", ".pth", ".pth.tar")
_CODE_AND_SETTINGS = (".py", ".sh", ".so", ".yaml", ".yml", ".toml", ".ini", ".cfg")


@dataclass
class Layout:
    """What the private folders are to hold. It grows with what each try of the point shows."""

    working: set[Path]  # where scripts run
    writable: set[Path]
    opened: set[Path] = field(default_factory=set)  # folders among those that must be more than a link
    unwanted: set[Path] = field(default_factory=set)  # checkpoints whose names do not say so
    needed: set[Path] = field(default_factory=set)  # named like checkpoints, but a script failed without them
    sought: set[Path] = field(default_factory=set)  # likewise, but a script looked for them and did not write them
    doubtful: set[Path] = field(default_factory=set)  # those among the sought that may still be its checkpoints
    undecided: set[Path] = field(default_factory=set)  # those among the doubtful that it read, so they are left out
    copied: set[Path] = field(default_factory=set)  # whatever their size

    @property
    def named(self) -> set[Path]:
        return self.working | self.writable

    def is_input(self, path: Path) -> bool:
        """Whatever its name says."""
        return is_within(path, self.needed) or is_within(path, self.sought)

    def outermost(self) -> tuple[Path, ...]:
        folders = {TMP, *self.named} - {Path("/")}
        return tuple(sorted(folder for folder in folders if folders.isdisjoint(folder.parents)))


class Entry(NamedTuple):
    """A copy or link, as it was made."""

    inode: int
    modified_ns: int
    size: int
    is_link: bool

    @classmethod
    def of(cls, path: Path) -> "Entry":
        status = path.lstat()
        return cls(status.st_ino, status.st_mtime_ns, status.st_size, path.is_symlink())


class Mirror:
    """All paths are the user's own. `private.stand_in` gives what takes their place."""

    def __init__(self, root: Path, layout: Layout, redactor: Redactor) -> None:
        self.private = PrivateFolders(root, layout.outermost())
        self.layout = layout
        self.entries: dict[Path, Entry] = {}
        self.left_out: set[Path] = set()
        self._redactor = redactor
        self._copied_bytes = 0
        self._required = {folder for path in layout.named | layout.opened for folder in (path, *path.parents)}
        waiting = deque(self.private.folders)
        while waiting:  # level by level, so that what is nearest to the script comes first
            waiting += self._fill(waiting.popleft())
        self.private.stand_in(self.private.ORIGINALS).mkdir(parents=True)
        give_to_sudo_user(self.private.stand_in(self.private.ACCESSES.parent))

    def is_theirs(self, path: Path) -> bool:
        """Whether it is in a folder that the experiment names. The rest of /tmp is only linked."""
        return is_within(path, self.layout.named)

    def _fill(self, folder: Path) -> list[Path]:
        """Returns the folders in it that are to be filled in turn."""
        self.private.stand_in(folder).mkdir(parents=True)
        give_to_sudo_user(self.private.stand_in(folder))
        holds_checkpoints = folder not in self.layout.working and self._is_checkpoint_folder(folder)
        inner = []
        for path in _children(folder):
            if path in self._required:
                inner.append(path)
            elif path == self.private.ACCESSES.parent or is_store(path):
                continue
            elif self._is_unwanted(path, holds_checkpoints):
                self.left_out.add(path)
            elif self._is_worth_filling(path):
                inner.append(path)
            else:
                with suppress(FileNotFoundError):  # it has gone since
                    self._add(path)
        return inner

    def _is_checkpoint_folder(self, path: Path) -> bool:
        if not is_checkpoint(path.name) or not os.path.isdir(path) or self.layout.is_input(path):
            return False
        leads_to_named = any(path in folder.parents for folder in self.layout.named)
        return not leads_to_named and not any(child.suffix == ".py" for child in _children(path))

    def _is_unwanted(self, path: Path, is_among_checkpoints: bool) -> bool:
        if is_within(path, self.layout.needed):
            return False
        if path in self.layout.unwanted or path in self.layout.undecided:
            return True
        if self.layout.is_input(path):
            return False
        if is_among_checkpoints:
            return True
        if not os.path.isdir(path):
            return is_checkpoint(path.name)
        # checkpoint-500 goes whole. checkpoints/ stays, empty, since a script may expect to find it.
        return self._is_checkpoint_folder(path) and any(map(str.isdigit, path.name))

    def _is_worth_filling(self, path: Path) -> bool:
        if not os.path.isdir(path):
            return False
        if self._is_checkpoint_folder(path):
            return True
        is_tool = path.name == ".git" or os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")
        if is_tool or os.path.islink(path) or not self.is_theirs(path):
            return False
        return len(self.entries) + len(_children(path)) <= _MOST_ENTRIES

    def _add(self, path: Path) -> None:
        stand_in = self.private.stand_in(path)
        if os.path.islink(path):
            stand_in.symlink_to(os.readlink(path))
        elif self._is_worth_copying(path):
            shutil.copy2(path, stand_in)
            self._copied_bytes += stand_in.stat().st_size
        else:
            stand_in.symlink_to(self.private.ORIGINALS / path.relative_to("/"))
        give_to_sudo_user(stand_in)
        # Any program that reads it moves this time, where the file system keeps it.
        os.utime(stand_in, ns=(_LONG_AGO_NS, stand_in.lstat().st_mtime_ns), follow_symlinks=False)
        self.entries[path] = Entry.of(stand_in)

    def _is_worth_copying(self, path: Path) -> bool:
        with suppress(OSError):
            if not path.is_file() or not os.access(path, os.R_OK):
                return False
            if path in self.layout.copied:
                return True
            size = path.stat().st_size
            has_room = self._copied_bytes + size <= _MOST_COPIED or path.suffix == ".py"
            if self.is_theirs(path) and size <= _LARGEST_COPY and has_room:
                # Python looks for a script's modules beside the file that a link leads to.
                return path.suffix == ".py" or not self._redactor.finds_any(path.read_bytes())
        return False

    def files_read(self) -> set[Path]:
        """By any program, though not those in a folder that is one link."""
        read = set()
        for path, entry in self.entries.items():
            with suppress(OSError):
                status = self.private.stand_in(path).lstat()
                if status.st_ino == entry.inode and status.st_atime_ns != _LONG_AGO_NS and path.is_file():
                    read.add(path)
        return read

    def files_written(self) -> set[Path]:
        """New ones, and those that are no longer as they were made."""
        written = set()
        for stand_in in _plain_files(self.private.root):
            path = "/" / stand_in.relative_to(self.private.root)
            if self.entries.get(path) != Entry.of(stand_in):
                written.add(path)
        return written - {self.private.ACCESSES}


def is_within(path: Path, folders: Collection[Path]) -> bool:
    return bool(folders) and any(place in folders for place in (path, *path.parents))


def _plain_files(folder: Path) -> Iterator[Path]:
    """Unlike os.walk, this never looks through a link, which would count as reading it."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _plain_files(Path(entry))
        elif entry.is_file(follow_symlinks=False):
            yield Path(entry)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def is_checkpoint(name: str) -> bool:
    """Of a file, or of a folder that is one checkpoint or holds several."""
    if name.endswith(_CODE_AND_SETTINGS) or "config" in name.lower():
        return False
    return bool(_SAYS_SO.search(name) or (holds_weights(name) and _SAYS_PROGRESS.search(name)))


def holds_weights(name: str) -> bool:
    return name.endswith(_WEIGHTS)


def series(path: Path) -> str:
    """The same for files that differ only in their numbers, as step_100/a.bin and step_200/a.bin do."""
    return re.sub(r"\d+", "#", str(path))
