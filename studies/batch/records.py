"""What a point's result folder says about it."""

import errno
import json
import os
from pathlib import Path
from typing import Any

from trainbed.core.layout import PAGE, SUMMARY
from trainbed.report.folder.choosing import hand_over
from trainbed.report.folder.format import MEASURED, RESULT_FORMAT, Summary
from trainbed.studies.batch.point import Point
from trainbed.system.whole_writes import folder_made, remove, write_json


def read_summary(folder: Path) -> Summary | None:
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if isinstance(summary, dict) and {"status", "jobs"} <= set(summary) else None


def is_finished(folder: Path) -> bool:
    """A run's summary says `interrupted` until its last act, so no kill can leave half a result that passes."""
    return (read_summary(folder) or {}).get("status") in (*MEASURED, "failed")


def is_measured(folder: Path) -> bool:
    return (read_summary(folder) or {}).get("status") in MEASURED


def is_to_run(folder: Path, retry_failed: bool) -> bool:
    """A full disk is no fault of the point's, so it is tried again unasked."""
    summary = read_summary(folder) or {}
    if summary.get("status") == "failed":
        return retry_failed or any(
            os.strerror(code) in summary.get("reason", "") for code in (errno.ENOSPC, errno.EDQUOT)
        )
    return summary.get("status") not in MEASURED


def empty_summary(point: Point, status: str, reason: str) -> Summary:
    return {
        "format": RESULT_FORMAT,
        "status": status,
        "reason": reason,
        "clock": point.clock,
        "scheme": point.scheme,
        "seed": point.seed,
        "wall_s": None,
        "jobs": {name: {"iteration_s": [], "verified": False} for name in point.jobs},
        "queues": [],
        "retransmits": None,
        "timeouts": None,
        "notes": [],
    }


def summary_so_far(point: Point, folder: Path) -> Summary:
    return read_summary(folder) or empty_summary(point, "pending", "it has not been run yet")


def describe_point(point: Point, summary: Summary, folder: Path) -> dict[str, Any]:
    return {"label": point.label, "status": summary["status"], "reason": summary.get("reason"), "folder": str(folder)}


def record_ending(folder: Path, point: Point, status: str, reason: str) -> None:
    """For a run that could not say itself how it ended."""
    summary = read_summary(folder) or empty_summary(point, status, reason)
    with folder_made(folder):
        write_json(folder / SUMMARY, summary | {"status": status, "reason": reason})
    remove(folder, [PAGE])  # it tells of another ending
    hand_over(folder)
