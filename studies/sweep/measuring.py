"""The runs of a sweep, each with the warm-up that a comparison of its setting would leave out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainbed.report.folder.format import MEASURED, STARVED_JOB
from trainbed.report.job_figures import (
    NO_WINDOW,
    Figures,
    JobShape,
    Record,
    Window,
    default_warmup,
    is_counted,
    iteration_figures,
    window,
)
from trainbed.studies.sweep.expansion import GridPoint

# Not a job with no iteration: without a run alone, nothing tells its starving from a `duration` that is too short.
EXCUSED = frozenset({STARVED_JOB})


@dataclass(frozen=True)
class MeasuredPoint:
    item: GridPoint
    record: Record
    warmup: Mapping[str, int]  # by job that iterates

    @property
    def counted(self) -> bool:
        return is_counted(self.record.summary, EXCUSED)

    def window(self, job: str) -> Window:
        return self._window(job, self.warmup.get(job, 0))

    def figures(self, job: str) -> Figures:
        return iteration_figures(self.window(job), self._window(job, 0))

    def _window(self, job: str, warmup: int) -> Window:
        if self.record.summary["status"] not in MEASURED or not self.record.times(job):
            return NO_WINDOW
        return window(self.record, job, self.item.jobs[job], warmup)


def measure_points(items: Sequence[GridPoint], records: Sequence[Record], warmup: int | None) -> list[MeasuredPoint]:
    """At one value of the varied keys, a job has the same warm-up under every scheme and seed."""
    runs: dict[tuple[str, ...], dict[str, list[tuple[Record, JobShape]]]] = defaultdict(lambda: defaultdict(list))
    for item, record in zip(items, records, strict=True):
        for name, job in item.jobs.items():
            if job.iterates:
                runs[_setting(item)][name].append((record, job))
    warmups = {
        setting: {name: default_warmup(name, own) if warmup is None else warmup for name, own in by_job.items()}
        for setting, by_job in runs.items()
    }
    measured = []
    for item, record in zip(items, records, strict=True):
        own = {name: warmups[_setting(item)][name] for name, job in item.jobs.items() if job.iterates}
        measured.append(MeasuredPoint(item, record, own))
    return measured


def _setting(item: GridPoint) -> tuple[str, ...]:
    return tuple(item.cell.values.values())
