"""Decides from what a try of a point did whether its private folders were right, and keeps what its scripts wrote."""

import filecmp
import mmap
import os
import re
import shutil
from collections.abc import Collection, Iterator
from copy import deepcopy
from pathlib import Path

from trainbed.core.findings import Finding, note, untrustworthy, warning
from trainbed.core.redaction import Redactor
from trainbed.core.wording import first_few
from trainbed.studies.batch.accesses import Accesses
from trainbed.studies.batch.mirror import Mirror, holds_weights, is_within, series
from trainbed.system.directories import state_directory
from trainbed.system.whole_writes import make_folders

WRITTEN = "written"  # in a point's result folder
_MOST_NAMED = 5


def revise_layout(mirror: Mirror, accesses: Accesses, failure: str | None, was_stopped: bool) -> bool:
    """Whether it changed, so that the point must be tried again. `was_stopped` is true if a script was cut short."""
    layout = mirror.layout
    before = deepcopy(layout)
    read = accesses.read | (mirror.files_read() - accesses.written)
    missed = {path for path in mirror.left_out if failure and _mentions(failure, path)}
    resumed = set(_resumed_from(mirror, read)) - layout.needed
    refused = set(_refused_writes(mirror, accesses, failure))
    linked_files = refused & mirror.entries.keys()
    layout.needed |= missed
    layout.unwanted |= resumed | (linked_files - accesses.read)
    layout.copied |= linked_files
    layout.opened |= {_nearest_folder(path) for path in refused - linked_files}
    if layout == before:  # or this try says little of what the script would have written
        layout.undecided |= (layout.doubtful & _with_folders(read)) - layout.unwanted - layout.needed
        _admit_what_was_sought(mirror, accesses, was_stopped and not failure)
    return layout != before


def _admit_what_was_sought(mirror: Mirror, accesses: Accesses, was_stopped: bool) -> None:
    """What a script looked for and did not write is an input. A program that is not followed may look for anything."""
    layout = mirror.layout
    named = _with_folders(accesses.read | accesses.checked | accesses.listed)
    written = _with_folders(accesses.written | mirror.files_written())
    own_series = set(map(series, written))
    own_kinds = {(path.parent, path.suffix) for path in written}
    for path in mirror.left_out - layout.unwanted - layout.sought:
        was_sought = path in named or path.parent in accesses.listed or accesses.programs
        if was_sought and series(path) not in own_series:
            layout.sought.add(path)
            if was_stopped or (path.parent, path.suffix) in own_kinds:  # it may save later, or under other names
                layout.doubtful.add(path)


def _with_folders(paths: Collection[Path]) -> set[Path]:
    return {place for path in paths for place in (path, *path.parents)}


def _mentions(failure: str, path: Path) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w-]|\.\w)", failure))


def _resumed_from(mirror: Mirror, read: set[Path]) -> Iterator[Path]:
    """Files that a script read and then replaced or succeeded, with the rest of their series."""
    written = mirror.files_written()
    changed = {path for path in written if holds_weights(path.name) or not _is_as_it_was(mirror, path)}
    continued = {series(path) for path in changed} & {series(path) for path in read & mirror.entries.keys()}
    return (path for path in mirror.entries if series(path) in continued)


def _is_as_it_was(mirror: Mirror, path: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, mirror.private.stand_in(path), shallow=False)


def _refused_writes(mirror: Mirror, accesses: Accesses, failure: str | None) -> Iterator[Path]:
    """What a script tried to write through a link to the originals, which are read-only."""
    links = {path for path, entry in mirror.entries.items() if entry.is_link and not os.path.islink(path)}
    links = {path for path in links if mirror.private.stand_in(path).is_symlink()}
    links.discard(state_directory())  # without root it is in /tmp, and each rank opens its output's pipe there
    if failure and "Read-only file system" in failure:  # a program that is not Python
        yield from (path for path in links if os.path.isfile(path) and _mentions(failure, path))
    for path in accesses.written:
        if is_within(path, links) and not os.path.isdir(path):
            yield path


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))


def layout_findings(mirror: Mirror) -> Iterator[Finding]:
    layout = mirror.layout
    left_out = {path for path in mirror.left_out if mirror.is_theirs(path) or path in layout.unwanted}
    if left_out:
        text = f"Scripts did not see these, which look like checkpoints or earlier output: {_some_of(left_out)}."
        yield note("checkpoints-hidden", text)
    given = layout.needed | (layout.sought - mirror.left_out)
    if given:
        text = (
            f"Scripts got these as inputs, though they are named like checkpoints: {_some_of(given)}. "
            "Move away any that a script should not start from."
        )
        yield warning("checkpoint-used", text)
    undecided = layout.undecided - layout.needed
    if undecided:
        text = (
            f"scripts ran without {_some_of(undecided)}, which they read when they can, and which may be inputs or "
            "checkpoints: move inputs out of the job's `folder` and `writable`, and checkpoints out of a script's reach"
        )
        yield untrustworthy("input-or-checkpoint", text)


def _some_of(paths: Collection[Path]) -> str:
    return first_few(sorted(paths), _MOST_NAMED)


def keep_written(mirror: Mirror, results: Path, redactor: Redactor) -> None:
    """Each under the name of its outermost folder. For a file that holds a credential, a line says so."""
    named = sorted(mirror.layout.named)
    outermost = [folder for folder in named if mirror.layout.named.isdisjoint(folder.parents)]
    names = [folder.name for folder in outermost]
    are_distinct = len(set(names)) == len(names)
    for path in filter(mirror.is_theirs, mirror.files_written()):
        folder = next(folder for folder in outermost if path.is_relative_to(folder))
        kept = results / WRITTEN / path.relative_to(folder.parent if are_distinct else "/")
        make_folders(kept.parent)
        stand_in = mirror.private.stand_in(path)
        if _holds_credential(stand_in, redactor):
            kept.with_name(f"{kept.name}.withheld").write_text("This file held a credential, and was not kept.\n")
        else:
            shutil.move(stand_in, kept)


def _holds_credential(path: Path, redactor: Redactor) -> bool:
    if not redactor.forms or not path.stat().st_size:
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return redactor.finds_any(content)
