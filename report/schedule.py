"""When a run's jobs were to start and stop, from the experiment.yaml that it wrote."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from trainbed.core.errors import InputError
from trainbed.core.layout import EXPERIMENT
from trainbed.core.units import SECOND, parse_time
from trainbed.report.folder.format import MEASURED, Summary
from trainbed.report.folder.settings import read_settings
from trainbed.report.job_figures import JobShape, Record, has_ended, window


class Schedule:
    def __init__(self, folder: Path, summary: Summary) -> None:
        self._summary, self.text = summary, read_settings(folder)
        try:
            experiment = YAML(typ="safe", pure=True).load(self.text) or {}
            self.jobs: dict[str, dict[str, Any]] = {job["name"]: job for job in experiment.get("jobs", [])}
            self.duration = parse_time(experiment["duration"]) / SECOND if "duration" in experiment else math.inf
        except (YAMLError, AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"cannot read {folder / EXPERIMENT}. Restore it as the run wrote it.") from None
        for name, job in self.jobs.items():
            if gnn := summary["jobs"].get(name, {}).get("gnn"):  # its `hosts` are not by rank
                job["hosts"] = [task["host"] for task in gnn["tasks"]]

    def start(self, job: str) -> float:
        return parse_time(self.jobs.get(job, {}).get("start", "0s")) / SECOND

    def ran_out_of_time(self, job: str) -> bool:
        if self._summary["status"] not in MEASURED or self.duration == math.inf:
            return False
        return not has_ended(Record(self._summary), job, self._shape(job))

    def starved_for(self, job: str) -> float:
        """How long the iteration that `duration` cut off had lasted, if that counts as starving. Else 0."""
        if not self._times(job) or not self.ran_out_of_time(job):
            return 0
        measured = window(Record(self._summary), job, self._shape(job), warmup=0)
        return max(measured.times) if measured.starved else 0

    def _shape(self, job: str) -> JobShape:
        entry = self.jobs.get(job, {})
        return JobShape(len(entry.get("hosts", ())), self.start(job), entry.get("iterations"), self.duration)

    def _times(self, job: str) -> Sequence[float]:
        return list(self._summary["jobs"][job]["iteration_s"])
