"""Runs a study's experiments on packets, resumably."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from trainbed.core.documents import Document
from trainbed.experiment.config.loading import interpret
from trainbed.report.folder.format import MEASURED, Summary
from trainbed.studies.batch.point import make_point
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.running import BatchOptions, run_points
from trainbed.studies.batch.store import open_store

_K = TypeVar("_K")


def on_packets(runs: Mapping[_K, dict[str, Any]], folder: Path) -> dict[_K, Summary]:
    points = {key: make_point(str(key), interpret(Document(str(key), keys))) for key, keys in runs.items()}
    with open_store(folder, "a study") as store:
        run_points(list(points.values()), store, BatchOptions(retry_failed=True))
        summaries = {key: read_summary(store.folder(point)) or {} for key, point in points.items()}
    for key, summary in summaries.items():
        if summary.get("status") not in MEASURED:
            raise SystemExit(f"{key} did not finish: {summary.get('reason')}")
        if summary["status"] != "ok":
            print(f"{key} is untrustworthy: {summary['reason']}")
    return summaries
