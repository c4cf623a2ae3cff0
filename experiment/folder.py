"""Makes the result folder, and writes what is known before the run."""

import fcntl
import io
import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from trainbed.core.errors import InputError
from trainbed.core.layout import COLUMNS, LINKS, PATHS, WEIGHTS
from trainbed.core.tables import TableWriter, read_table
from trainbed.core.units import SECOND
from trainbed.experiment.bundle import SOURCES, bundle, write_files
from trainbed.experiment.loading import Loaded
from trainbed.experiment.summary import PREDICTED
from trainbed.experiment.writing import draft_of, give_to_sudo_user, make_folders, remove, require_own
from trainbed.model.plan import Plan
from trainbed.topologies.network import Network

SUMMARY, EXPERIMENT = "summary.json", "experiment.yaml"
PAGE, FIGURES, TRACE = "report.html", "figures", "trace.json"
CAPTIONS = "captions.csv"  # in FIGURES: it lists those that are ours
_OURS = (SUMMARY, EXPERIMENT, SOURCES, *COLUMNS, PAGE, TRACE, WEIGHTS, "logs", "captures")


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


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"cannot write {error.filename or folder}: {error.strerror}. Choose another folder with --out.")


@contextmanager
def claimed_folder(folder: Path, overwrite: bool) -> Iterator[None]:
    """Makes it, and keeps other runs out of it."""
    make_folders(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --out.") from None
        except OSError:
            pass  # NFS locks no folders
        check_folder(folder, overwrite)
        yield
    finally:
        os.close(descriptor)


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that the run would damage."""
    require_own(folder)
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} exists and is not a folder. Choose another with --out.")
    if set(folder.iterdir()) <= {draft_of(folder / SUMMARY)}:  # that of a run killed at its very start
        return
    if not _holds_results(folder):
        raise InputError(f"{folder} is not empty, and is not a result folder. Choose a new one with --out.")
    if not overwrite:
        raise InputError(f"{folder} already holds results. Choose another with --out, or add --overwrite.")


def check_prediction_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier prediction."""
    if os.path.lexists(folder) and not (folder.is_dir() and (not any(folder.iterdir()) or holds_prediction(folder))):
        raise InputError(f"{folder} exists, and is neither empty nor a prediction. Choose a new one with --out.")


def holds_prediction(folder: Path) -> bool:
    return _holds_results(folder) and json.loads((folder / SUMMARY).read_text()).get("clock") == PREDICTED


def create_folder(folder: Path, loaded: Loaded, overwrite: bool) -> None:
    """The summary is left to the caller, who writes it first: it is what marks a result folder."""
    resolved, sources = bundle(loaded)  # first: they may be the copies in this very folder
    make_folders(folder)
    if overwrite:
        remove(folder, set(_OURS) - {SUMMARY})
        remove_report(folder)
    # Exclusive, so that of two runs racing for one folder the second stops here.
    with open(folder / EXPERIMENT, "x", encoding="utf-8") as file:
        file.write(as_yaml(resolved))
    write_files(folder, sources)
    _write_links(folder, loaded.plan)
    TableWriter(folder / PATHS, COLUMNS[PATHS]).add(
        (job.name, *pair, " ".join(path))
        for job in loaded.plan.cluster.jobs.values()
        for pair, path in job.paths.items()
    )


def _write_links(folder: Path, plan: Plan) -> None:
    """With events, a last column says until when a link's row holds."""
    columns, rows = COLUMNS[LINKS], link_rows(plan.network)
    if plan.faults:
        first = {fault.subject: fault.at / SECOND for fault in reversed(plan.faults)}
        columns = (*columns, "until_s")
        rows = [(*row, first.get(cable.name, "")) for row, cable in zip(rows, plan.network.cables, strict=True)]
    TableWriter(folder / LINKS, columns).add(rows)


def remove_report(folder: Path) -> None:
    """figures/ is a name that users choose too, so only what a report put there goes."""
    ours = {row.get("figure") for row in read_table(folder / FIGURES / CAPTIONS)}
    for path in (folder / FIGURES).glob("*") if ours else ():
        if path.name == CAPTIONS or (path.stem in ours and path.suffix in (".pdf", ".svg", ".csv")):
            path.unlink()
    remove(folder, [PAGE])


def hand_over(folder: Path, names: Iterable[str] = _OURS) -> None:
    """Under sudo, results belong to whoever typed the command."""
    for path in (folder / name for name in names):
        for item in (path, *(path.rglob("*") if path.is_dir() and not path.is_symlink() else ())):
            give_to_sudo_user(item)


def read_settings(folder: Path) -> str:
    path = folder / EXPERIMENT
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def as_yaml(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.dump(data, text)
    return text.getvalue()


def link_rows(network: Network) -> list[tuple[object, ...]]:
    return [
        (link.a, link.b, s.rate, s.delay / SECOND, s.mtu, s.buffer, s.ecn, s.loss, s.jitter / SECOND)
        for link in network.links
        for s in [link.settings]
    ]


def _holds_results(folder: Path) -> bool:
    try:
        return {"format", "status", "jobs"} <= set(json.loads((folder / SUMMARY).read_text()))
    except (OSError, ValueError, TypeError):
        return False
