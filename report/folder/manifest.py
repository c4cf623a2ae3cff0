"""A result folder lists the files that Trainbed wrote there. Only those, while unchanged, are ever removed."""

import filecmp
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainbed.core.layout import FIGURES, MANIFEST, PLOTS, RECORDS, SOURCES, SUMMARY, WEIGHTS
from trainbed.report.folder.unlisted import files_by_name, stored_summary, unchanged_profiles
from trainbed.system.drafts import Drafts, all_or_nothing
from trainbed.system.whole_writes import DRAFT_PREFIX, draft_of, json_text, remove, require_own, write_json

# By relative path, each file's SHA-256. None stands for any content, as for a file that a run is still writing.
Manifest = dict[str, str | None]


@contextmanager
def new_result(folder: Path) -> Iterator[Drafts]:
    """What the block drafts in the folder takes the place of the result that is there."""
    with all_or_nothing() as drafts:
        yield drafts
        replace_result(drafts, folder)


@contextmanager
def added_to_result(folder: Path) -> Iterator[Drafts]:
    """What the block drafts in the folder joins the result that is there."""
    with all_or_nothing() as drafts:
        yield drafts
        manifest = read_manifest(folder)
        new = _drafted(drafts, folder)
        ours = [folder / name for name in new if _is_ours(folder, name, manifest)]
        added = _make_way(drafts, folder, new, ours)
        drafts.write(folder / MANIFEST, json_text(manifest | added))


def replace_result(drafts: Drafts, folder: Path, streamed: Collection[str] = (), unused: Collection[str] = ()) -> None:
    """Call it once the new files are drafted.

    `streamed` names the files that will be written in place afterwards. `unused` names files that will not be, and
    that a reader would take for part of the result.
    """
    old, new = own_files(folder), _drafted(drafts, folder)
    leaving = [*old, *_abandoned_drafts(folder, drafts)]
    for path in leaving:
        drafts.remove(path)
    drafts.tidy({path.parent for path in leaving} - {folder})
    manifest = _make_way(drafts, folder, new, old) | dict.fromkeys(streamed)
    for path in (folder / name for name in (*streamed, *unused)):
        if os.path.lexists(path) and path not in old:
            drafts.set_aside(path)
    drafts.write(folder / MANIFEST, json_text(manifest))
    # A record is the first to go and the last to come, so that no kill leaves one beside another result's tables.
    for name in sorted(manifest.keys() & new, key=RECORDS.__contains__):
        drafts.postpone(folder / name)


def seal(folder: Path, added: Iterable[Path] = ()) -> None:
    """Once a run is over, records what its files hold, so that a later change to one is known as the user's."""
    with suppress(OSError):  # on a full disk they stay known by name
        listed = read_manifest(folder) | dict.fromkeys(str(path.relative_to(folder)) for path in added)
        found = {name: digest for name, digest in listed.items() if (folder / name).is_file()}
        write_json(folder / MANIFEST, {name: digest or _digest(folder / name) for name, digest in found.items()})


def remove_result(folder: Path) -> None:
    """If the user has files there, the folder stays, and a run may use it."""
    if not folder.exists():
        return
    with new_result(folder):
        pass
    if os.listdir(folder) == [MANIFEST]:
        remove(folder.parent, [folder.name])


def move_result(source: Path, folder: Path) -> None:
    """From elsewhere on the same disk."""
    with new_result(folder) as drafts:
        for path in sorted(source.rglob("*")):
            if path.is_file() and path != source / MANIFEST:
                path.rename(drafts.of(folder / path.relative_to(source)))


@contextmanager
def result_withheld(folder: Path) -> Iterator[None]:
    """Hides the result while its successor is worked out, since after a kill it would be taken for that one.

    It comes back if the block ends with no successor.
    """
    hidden = {path: draft_of(path) for path in own_files(folder)}
    try:
        for path, draft in hidden.items():
            path.rename(draft)
        yield
    finally:
        for path, draft in reversed(hidden.items()):
            with suppress(FileNotFoundError):  # a successor removes them, with all other abandoned drafts
                draft.rename(path)


def own_files(folder: Path) -> list[Path]:
    """Those that are still as Trainbed wrote them, with the record first."""
    manifest = read_manifest(folder)
    names = sorted(manifest, key=RECORDS.__contains__, reverse=True)
    return [folder / name for name in names if _is_ours(folder, name, manifest)]


def read_manifest(folder: Path) -> Manifest:
    try:
        listed = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        listed = dict.fromkeys(files_by_name(folder)) | unchanged_profiles(folder)
    if stored_summary(folder):
        listed[SUMMARY] = None  # it is rewritten in place, also by a sweep whose run was killed
    return {name: digest for name, digest in listed.items() if _stays_inside(Path(name))}


def _stays_inside(name: Path) -> bool:
    return bool(name.parts) and not name.is_absolute() and ".." not in name.parts


def _is_ours(folder: Path, name: str, manifest: Manifest) -> bool:
    path = folder / name
    if name not in manifest or path.is_symlink() or not path.exists():
        return False
    require_own(path)
    if path.is_dir():
        return manifest[name] is None and path.parent == folder / WEIGHTS  # a killed run's parts of its weights
    if manifest[name] is None:
        return path.resolve() == folder.resolve() / name  # a name alone proves nothing about where a link leads
    return path.is_file() and _digest(path) == manifest[name]


def _drafted(drafts: Drafts, folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in drafts.new if path.is_relative_to(folder)]


def _make_way(drafts: Drafts, folder: Path, new: list[str], ours: Collection[Path]) -> Manifest:
    """Sets aside the user's files that have the new ones' names. Returns the entries of the new ones."""
    entries: Manifest = {}
    for name in new:
        path = folder / name
        if os.path.lexists(path) and path not in ours:
            if path.is_file() and filecmp.cmp(path, drafts.new[path], shallow=False):
                del drafts.new[path]  # as when an edited source is run where it lies: it stays the user's
                continue
            drafts.set_aside(path)
        entries[name] = _digest(drafts.new[path])
    return entries


def _abandoned_drafts(folder: Path, drafts: Drafts) -> set[Path]:
    """What a command that was killed outright left."""
    places = (folder, folder / SOURCES, folder / FIGURES, folder / PLOTS)
    found = {path for place in places for path in place.glob(f"{DRAFT_PREFIX}*")}
    return found - set(drafts.new.values())


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
