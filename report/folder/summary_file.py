"""Keeps a run's summary.json true, even if the process is killed outright or the disk fills."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainbed.core.errors import is_out_of_space
from trainbed.report.folder.format import Summary
from trainbed.system.whole_writes import json_text, write_json, write_whole

_RESERVE = 1 << 17
_SHORTEST_PAUSE_S = 1
_PAUSE_A_SECOND_SPENT = 50


def padded(summary: Summary) -> str:
    """Blanks after it hold room on the disk for the final one."""
    text = json_text(summary)
    return text + " " * (len(text) + _RESERVE)


class SummaryFile:
    def __init__(self, path: Path) -> None:
        self._path, self._due = path, 0.0

    def refresh(self, summary_so_far: Callable[[], Summary]) -> None:
        """Call it often. It acts seldom enough to cost the run 2 % of a processor."""
        if (began := time.monotonic()) >= self._due:
            with suppress(OSError):  # the run itself will meet a full disk, and say so
                write_whole(self._path, padded(summary_so_far()))
            self._due = time.monotonic() + max(_PAUSE_A_SECOND_SPENT * (time.monotonic() - began), _SHORTEST_PAUSE_S)

    def write(self, summary: Summary) -> Summary:
        """Returns what was written."""
        try:
            write_json(self._path, summary)
        except OSError as error:
            if not (is_out_of_space(error) and self._path.exists()):
                raise
            return self._write_in_place(summary)
        return summary

    def _write_in_place(self, summary: Summary) -> Summary:
        if len(json_text(summary)) > self._path.stat().st_size:
            reason = f"the disk that holds {self._path.parent} is full, so only the tables have the measurements"
            jobs = {name: {"iteration_s": [], "verified": False} for name in summary["jobs"]}
            summary = summary | {"status": "failed", "reason": reason, "jobs": jobs, "queues": []}
        with open(self._path, "r+", encoding="utf-8") as file:
            file.write(json_text(summary))
            file.truncate()
        return summary
