"""Finds and reads throughput tables: our own, ElasticFlow's, Pollux's (adaptdl) and Gavel's."""

import glob
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.core.user_tables import Columns, Row, Table, find_columns, find_table
from trainbed.schedulers.cluster.defaults import GPU_TYPES, gpu_name, model_key
from trainbed.schedulers.cluster.speeds import Sharer
from trainbed.schedulers.traces.entries import amount, count, few_names
from trainbed.schedulers.traces.gavel import read_gavel_throughputs
from trainbed.schedulers.traces.measured import Family

_MOST_BYTES = 50_000_000
_MOST_FILES = 5000
_OURS = {
    "model": ("model", "model_name"),
    "gpu_type": ("gpu_type", "gpu"),
    "gpus": ("gpus", "num_gpu", "num_gpus", "gpu_count"),
    "batch": ("batch", "batch_size", "global_batch", "global_batch_size"),
    "iterations_per_s": ("iterations_per_s", "iterations_per_second", "iterations/s", "it/s", "steps_per_s"),
}
_OUR_EXTRAS = {key: (key,) for key in ("memory_gb", "shared_with", "shared_with_batch")}
_ELASTICFLOW = {"global_batch_size": ("global_batch_size",)}
_STEP_TIMES = {key: (key,) for key in ("local_bsz", "step_time", "sync_time")}
_PLACES = {key: (key,) for key in ("placement", "num_nodes", "num_replicas")}
_PROGRESS = {key: (key,) for key in ("progress", "iteration")}
_TABLE_FILE = re.compile(r"(?i)((?!__)[^/]+/)*[^/]+\.(csv|tsv|json)")  # in no folder such as __MACOSX
_POLLUX_FILE = re.compile(r"(placements|scalability|validation-(?P<batch>\d+))\.csv")

_Layout = tuple[int, str]  # the number of nodes, and the GPUs on each if known


@dataclass
class Profiles:
    families: dict[str, Family] = field(default_factory=lambda: defaultdict(Family))  # by trace format
    notes: list[str] = field(default_factory=list)


def read_profiles(path: Path, usual_gpu: str) -> Profiles:
    """`usual_gpu` is for an ElasticFlow table whose folder names no type."""
    profiles, others = Profiles(), []
    layouts: dict[tuple[str, int], _Layout] = {}
    for file in _files(path):
        if not _read_file(file, profiles, usual_gpu, layouts):
            others.append(file.name)
    if not any(family.tables or family.lengths for family in profiles.families.values()):
        raise InputError(
            f"{path}: found no speeds there. Give the throughput tables of ElasticFlow, Pollux or Gavel, "
            f"or a CSV with the columns {','.join(_OURS)}."
        )
    if others:
        profiles.notes.append(
            f"These files under {path} are not throughput tables, and are not used: {few_names(others)}."
        )
    return profiles


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        # Pollux spreads one model's table over several files.
        siblings = path.parent.iterdir() if _POLLUX_FILE.fullmatch(path.name) and path.exists() else ()
        return sorted({path, *(file for file in siblings if _POLLUX_FILE.fullmatch(file.name))})
    names = list(islice(glob.iglob("**", root_dir=path, recursive=True), _MOST_FILES + 1))
    if len(names) > _MOST_FILES:
        raise InputError(f"{path}: it holds over {_MOST_FILES:,} files. Name the folder that has the tables.")
    return sorted(path / name for name in names if _TABLE_FILE.fullmatch(name) and not (path / name).is_dir())


def _read_file(file: Path, profiles: Profiles, usual_gpu: str, layouts: dict[tuple[str, int], _Layout]) -> bool:
    text = read_text(file, _MOST_BYTES)
    if text.lstrip().startswith(("{", "[")) or (file.suffix.lower() == ".json" and '"null"' in text):
        return read_gavel_throughputs(str(file), text, profiles.families["gavel"])

    def having(columns: Columns) -> Table | None:
        return find_table(str(file), text, lambda headings: len(find_columns(headings, columns)) == len(columns))

    folder = file.absolute().parent.name
    pollux_name = _POLLUX_FILE.fullmatch(file.name)
    if table := having(_STEP_TIMES):
        _read_step_times(table, model_key(folder), profiles.families["pollux"], layouts)
    elif pollux_name and pollux_name["batch"] and (table := having(_PROGRESS)):
        if rows := table.whole_rows(table.find(_PROGRESS)):
            lengths = profiles.families["pollux"].lengths.setdefault(model_key(folder), {})
            lengths[int(pollux_name["batch"])] = amount(rows[-1], "iteration")
    elif table := having(_OURS):
        _read_ours(table, profiles)
    elif (table := having(_ELASTICFLOW)) and any(heading.strip().isdecimal() for heading in table.headings):
        gpu = _folder_gpu(folder)
        if gpu is None:
            profiles.notes.append(f"{file} is taken to be for {usual_gpu}: its folder is not named throughputs_TYPE.")
        _read_elasticflow(table, model_key(file.stem), gpu or usual_gpu, profiles.families["elasticflow"])
    else:
        return False
    return True


def _folder_gpu(folder: str) -> str | None:
    gpu = gpu_name(folder.removeprefix("throughputs_"))
    return gpu if gpu in GPU_TYPES or folder.startswith("throughputs_") else None


def _read_elasticflow(table: Table, model: str, gpu: str, family: Family) -> None:
    counts = {f"{int(name)} GPUs": int(name) for name in table.headings if name.strip().isdecimal() and int(name)}
    places = table.find(_ELASTICFLOW | {column: (str(gpus),) for column, gpus in counts.items()})
    if others := table.other_headings(places.values()):
        raise table.error(f"'{others[0]}' is not a GPU count. Head the column as in 8.")
    # Before the batch's column, one with no heading has row numbers.
    after = range(places["global_batch_size"], len(table.headings))
    unnamed = {f"column {index + 1}": index for index in after if not table.headings[index].strip()}
    for row in table.whole_rows(places | unnamed):
        for column in unnamed:
            if row.cells[column]:
                raise row.error(column, f"'{row.cells[column]}' has no heading. Head the column with its GPU count.")
        batch = count(row, "global_batch_size")
        for column, gpus in counts.items():
            rate = amount(row, column, may_be_zero=True) if row.cells.get(column) else 0
            if rate:
                family.table(model, gpu).add(row.place, gpus, batch / gpus, 1 / rate)


def _read_step_times(table: Table, model: str, family: Family, layouts: dict[tuple[str, int], _Layout]) -> None:
    """Of the placements of each GPU count, keeps the one on the fewest nodes, filled first."""
    places = table.find(_STEP_TIMES | _PLACES)
    if "placement" not in places and not {"num_nodes", "num_replicas"} <= set(places):
        raise table.error("it needs the column placement, or num_nodes and num_replicas.")
    for row in table.whole_rows(places):
        if "placement" in places:
            digits = str(count(row, "placement"))
            gpus, layout = sum(map(int, digits)), (len(digits), digits)
        else:
            gpus, layout = count(row, "num_replicas"), (count(row, "num_nodes"), "")
        best = layouts.setdefault((model, gpus), layout)
        if layout > best:
            continue
        speeds = family.table(model, "T4")
        if layout < best:
            layouts[model, gpus] = layout
            speeds.times[gpus], speeds.pass_times[gpus] = {}, {}
        sub_batch, step = count(row, "local_bsz"), amount(row, "step_time")
        sync = amount(row, "sync_time", may_be_zero=True)
        if sync > step:
            raise row.error("sync_time", f"{sync:g} is more than step_time, which includes it. Correct or remove it.")
        speeds.add(row.place, gpus, sub_batch, step)
        speeds.pass_times.setdefault(gpus, {})[sub_batch] = step - sync


def _read_ours(table: Table, profiles: Profiles) -> None:
    family, places = profiles.families["csv"], table.find(_OURS | _OUR_EXTRAS)
    if unused := table.other_headings(places.values()):
        profiles.notes.append(f"These columns of {table.name} are not used: {few_names(unused)}.")
    alone: dict[tuple[str, Sharer], float] = {}
    shared: dict[tuple[str, Sharer, Sharer], tuple[Row, float]] = {}
    for row in table.whole_rows(places, names=("model", "gpu_type", "shared_with")):
        for column in ("model", "gpu_type"):
            if not row.cells[column]:
                raise row.error(column, "it is empty. Fill it in on every row.")
        gpu, gpus, batch = gpu_name(row.cells["gpu_type"]), count(row, "gpus"), count(row, "batch")
        job = Sharer(model_key(row.cells["model"]), math.ceil(batch / gpus), gpus)
        rate = amount(row, "iterations_per_s")
        if partner := row.cells.get("shared_with"):
            other = count(row, "shared_with_batch") if row.cells.get("shared_with_batch") else batch
            shared[gpu, job, Sharer(model_key(partner), math.ceil(other / gpus), gpus)] = (row, rate)
            continue
        alone[gpu, job] = rate
        speeds = family.table(job.model, gpu)
        speeds.add(row.place, gpus, batch / gpus, 1 / rate)
        if row.cells.get("memory_gb"):
            speeds.memories[job.sub_batch] = max(amount(row, "memory_gb") * 1e9, speeds.memories.get(job.sub_batch, 0))
    for (gpu, job, other_job), (row, rate) in shared.items():
        if (gpu, other_job, job) not in shared or not {(gpu, job), (gpu, other_job)} <= alone.keys():
            raise row.error("shared_with", "a pair needs each job's speed alone and beside the other. Add the rows.")
        _, other_rate = shared[gpu, other_job, job]
        family.add_pair(gpu, job, other_job, alone[gpu, job] / rate, alone[gpu, other_job] / other_rate)
