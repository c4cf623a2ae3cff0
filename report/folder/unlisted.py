"""Works out what Trainbed wrote in a result folder that has no manifest, as those of version 0.1.0 have none."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from trainbed.core import layout
from trainbed.core.tables import read_table

_TABLES_BY_CLOCK = {"predicted": (layout.STEPS, layout.FLOWS), "simulated": layout.SCHEDULE_TABLES}
_OF_A_BATCH = ("sweep.json", "sweep.csv", "compare.json", "compare.csv", "compare.png")
_CAPTURE_KIT = ("trainbed.lua", "trainbed-profile.zip")
_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError, YAMLError)  # such a record names nothing


def stored_summary(folder: Path) -> dict[str, Any]:
    """Empty unless summary.json is one of Trainbed's."""
    with suppress(*_DAMAGED):
        summary: dict[str, Any] = json.loads((folder / layout.SUMMARY).read_bytes())
        if "format" in summary and summary.keys() & {"status", "clock"}:
            return summary
    return {}


def files_by_name(folder: Path) -> list[str]:
    """Those that the folder's own records name. None is in sources/, since nothing tells whether it was edited."""
    summary = stored_summary(folder)
    if (folder / layout.BATCH_OWNER).exists():
        names = [*_OF_A_BATCH, *_plots(folder)]
    elif not summary:
        return []
    elif summary.get("clock") in _TABLES_BY_CLOCK:
        names = list(_TABLES_BY_CLOCK[summary["clock"]])
    else:
        names = [layout.EXPERIMENT, *layout.COLUMNS, layout.TRACE, *layout.USUAL_LOGS]
        names += [*_of_jobs(summary), *_captures(folder)]
    return [name for name in (*names, layout.PAGE, *_figures(folder)) if (folder / name).exists()]


def unchanged_profiles(folder: Path) -> dict[str, str]:
    """With their SHA-256, after which they were named. The command in one may hold a credential."""
    found = {}
    for path in folder.glob("sources/profile-*.json") if stored_summary(folder) else ():
        with suppress(OSError):
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            if path.stem == f"profile-{digest[:8]}":
                found[str(path.relative_to(folder))] = digest
    return found


def _of_jobs(summary: dict[str, Any]) -> Iterator[str]:
    with suppress(*_DAMAGED):
        for name, job in summary["jobs"].items():
            yield from job.get("script", {}).get("output", ())
            yield layout.weight_parts(name)
            if weights := job.get("trained", {}).get("weights"):
                yield weights


def _captures(folder: Path) -> Iterator[str]:
    with suppress(*_DAMAGED):
        targets = YAML(typ="safe", pure=True).load(folder / layout.EXPERIMENT)["capture"]
        files = [f"{target.replace(':', '-')}.pcapng" for target in targets]
        yield from (f"{layout.CAPTURES}/{name}" for name in (*files, *_CAPTURE_KIT) if targets)


def _plots(folder: Path) -> Iterator[str]:
    with suppress(*_DAMAGED):
        record = json.loads((folder / "sweep.json").read_bytes())
        yield from (f"{layout.PLOTS}/{Path(plot).name}" for plot in record["plots"])


def _figures(folder: Path) -> Iterator[str]:
    captions = f"{layout.FIGURES}/{layout.CAPTIONS}"
    stems = [f"{layout.FIGURES}/{row['figure']}" for row in read_table(folder / captions) if "figure" in row]
    for stem in stems:
        drawings = [name for name in (f"{stem}.pdf", f"{stem}.svg") if (folder / name).exists()]
        if len(drawings) == 1:  # of two, one may be the user's conversion of the other
            yield from drawings
        yield f"{stem}.csv"
    if stems:
        yield captions
