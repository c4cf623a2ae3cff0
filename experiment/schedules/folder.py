"""The result folder of `cluster` and `broker`."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from trainbed.core.errors import InputError
from trainbed.core.tables import TableWriter
from trainbed.experiment.folder import FIGURES, SUMMARY, hand_over, remove_report
from trainbed.experiment.report.writing import write_page
from trainbed.experiment.schedules.results import Results
from trainbed.experiment.summary import RESULT_FORMAT, SIMULATED
from trainbed.experiment.writing import make_folders, remove, write_whole

JOBS, SEGMENTS, SKIPPED = _TABLES = "jobs.csv", "segments.csv", "skipped.csv"
_JOB_COLUMNS = (
    *("policy", "budget", "job", "model", "gpus", "arrival_s", "duration_s", "deadline_s", "start_s", "end_s"),
    *("jct_s", "waited_s", "shared_s", "restarts", "on_time", "cost", "refusal"),
)
_SEGMENT_COLUMNS = (
    *("policy", "budget", "job", "start_s", "end_s", "cluster", "gpu_type", "gpus", "gpu_ids", "sub_batch"),
    *("accumulation", "iterations_per_s", "slowdown", "partners", "overhead_s", "cost"),
)


def holds_schedules(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / SUMMARY).read_bytes())["clock"] == SIMULATED)
    except (OSError, ValueError, TypeError, KeyError):
        return False


def check_schedule_folder(folder: Path, overwrite: bool) -> None:
    if not os.path.lexists(folder):
        return
    try:
        is_empty = not any(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot use {folder} as a folder: {error.strerror}. Choose another with --out.") from None
    if not is_empty and not holds_schedules(folder):
        raise InputError(f"{folder} is not empty, and holds no simulated schedules. Choose a new one with --out.")
    if not is_empty and not overwrite:
        raise InputError(f"{folder} already holds results. Choose another with --out, or add --overwrite.")


def save_schedules(results: Results, folder: Path, overwrite: bool = False, figures: str | None = None) -> None:
    """Of an earlier result, it replaces only the files that it wrote."""
    from trainbed.experiment.schedules.page import schedules_report

    check_schedule_folder(folder, overwrite)
    report = schedules_report(results)
    about = {"format": RESULT_FORMAT, "clock": SIMULATED, "command": results.command, "trace": results.trace_name}
    summary = about | dict(results.summary) | {"versions": {"trainbed": metadata.version("trainbed")}}
    try:
        make_folders(folder)
        remove(folder, _TABLES)
        remove_report(folder)
        # First, so that a folder left by a kill is still known as ours.
        write_whole(folder / SUMMARY, json.dumps(summary, indent=1) + "\n")
        TableWriter(folder / JOBS, _JOB_COLUMNS).add(_job_rows(results))
        TableWriter(folder / SEGMENTS, _SEGMENT_COLUMNS).add(_segment_rows(results))
        TableWriter(folder / SKIPPED, ("place", "job", "reason", "value")).add(results.trace.skipped)
        write_page(folder, report)
        if figures:
            from trainbed.experiment.report.paper import write_figures

            write_figures(report.figures, report.provenance, folder / FIGURES, figures)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}. Choose another with --out.") from None
    finally:
        hand_over(folder, [*_TABLES, *[FIGURES] * bool(figures)])


def _job_rows(results: Results) -> Iterator[Sequence[object]]:
    for schedule, budget in results.runs:
        for o in schedule.outcomes:
            job, shared_s = o.job, sum(segment.end_s - segment.start_s for segment in o.segments if segment.partners)
            times = job.arrival, job.duration, job.deadline, o.start_s, o.end_s, o.jct_s, o.waited_s, shared_s
            yield (
                *(schedule.policy, budget, job.name, job.model, job.gpus, *map(_rounded, times), o.restarts),
                *((results.on_time(o), _rounded(o.cost)) if results.on_time else (None, None)),
                o.refusal,
            )


def _segment_rows(results: Results) -> Iterator[Sequence[object]]:
    for schedule, budget in results.runs:
        for outcome in schedule.outcomes:
            for s in outcome.segments:
                yield (
                    *(schedule.policy, budget, outcome.job.name, _rounded(s.start_s), _rounded(s.end_s), s.cluster),
                    *(s.gpu_type, len(s.gpus), " ".join(map(str, s.gpus))),
                    *(s.sub_batch, s.steps, s.iterations_per_s, s.slowdown),
                    json.dumps(s.partners, ensure_ascii=False) if s.partners else None,
                    *(_rounded(s.overhead_s), _rounded(s.cost) if results.on_time else None),
                )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
