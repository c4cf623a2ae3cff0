"""Makes the result folder, and writes what is known before the run."""

import io
import json
import os
import shutil
import time
from collections.abc import Iterable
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
from trainbed.model.plan import Plan
from trainbed.system.sudo import sudo_user
from trainbed.topologies.network import Network

SUMMARY, EXPERIMENT = "summary.json", "experiment.yaml"
PAGE, FIGURES, TRACE = "report.html", "figures", "trace.json"
CAPTIONS = "captions.csv"  # in FIGURES: it lists those that are ours
_OURS = (SUMMARY, EXPERIMENT, SOURCES, *COLUMNS, PAGE, TRACE, WEIGHTS, "logs", "captures")


def default_folder(file: Path) -> Path:
    stem = Path("results", f"{file.stem}-{time.strftime('%Y%m%d-%H%M%S')}")
    for attempt in range(1, 1000):
        folder = stem if attempt == 1 else Path(f"{stem}-{attempt}")
        if not folder.exists():
            break
    return folder


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that the run would damage."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} exists and is not a folder. Choose another with --out.")
    if not any(folder.iterdir()):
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
    resolved, sources = bundle(loaded)  # first: they may be the copies in this very folder
    make_folders(folder)
    if overwrite:
        remove(folder, _OURS)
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


def remove(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_report(folder: Path) -> None:
    """figures/ is a name that users choose too, so only what a report put there goes."""
    ours = {row.get("figure") for row in read_table(folder / FIGURES / CAPTIONS)}
    for path in (folder / FIGURES).glob("*") if ours else ():
        if path.name == CAPTIONS or (path.stem in ours and path.suffix in (".pdf", ".svg", ".csv")):
            path.unlink()
    remove(folder, [PAGE])


def make_folders(folder: Path) -> None:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        _give_to_sudo_user(path)


def hand_over(folder: Path, names: Iterable[str] = _OURS) -> None:
    """Under sudo, results belong to whoever typed the command."""
    for path in (folder / name for name in names):
        for item in (path, *(path.rglob("*") if path.is_dir() and not path.is_symlink() else ())):
            _give_to_sudo_user(item)


def _give_to_sudo_user(path: Path) -> None:
    if user := sudo_user():
        try:
            os.chown(path, *user, follow_symlinks=False)
        except OSError:
            return  # it was never written, or is on a shared folder that has no owners


def read_settings(folder: Path) -> str:
    path = folder / EXPERIMENT
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def write_json(path: Path, value: Any) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(value, indent=1) + "\n")
    draft.replace(path)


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
