"""The tidy table: a row for each job of each scheme on each seed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from trainbed.studies.compare.analysis import Analysis
from trainbed.studies.sweep.table import Row

_OF_A_JOB = ("iterations", "mean_iteration_s", "p99_iteration_s", "alone_iteration_s", "slowdown")
_OF_FLOWS = ("flows", "unfinished_flows", "mean_flow_s", "p99_flow_s")
_OF_A_RUN = ("gpu_busy", "marks", "drops", "timeouts")


def table_rows(analysis: Analysis, jobs: Sequence[str], clock: str, scale: int | None, folder: Path) -> Iterator[Row]:
    of_jobs = _OF_A_JOB + (_OF_FLOWS if len(jobs) > len(analysis.warmup) else ())
    for name, scheme in analysis.schemes.items():
        for seed, run in scheme.runs.items():
            for job in jobs:
                yield {
                    "scheme": name,
                    "seed": seed,
                    "status": run.status,
                    "reason": " ".join((run.reason or "").split()) or None,
                    "counted": run.counted,
                    "clock": clock,
                    "scale": scale,
                    "job": job,
                    "warmup": analysis.warmup.get(job),
                    "starved": job in run.starved if job in run.jobs else None,
                    **{key: run.jobs.get(job, {}).get(key) for key in of_jobs},
                    **{key: run.figures.get(key) for key in _OF_A_RUN},
                    "folder": str(Path(run.folder).relative_to(folder)),
                }
