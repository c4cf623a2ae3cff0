"""The result folder of `cluster` and `broker`."""

import json
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from trainbed.core.layout import SCHEDULE_TABLES, SUMMARY
from trainbed.core.tables import TableWriter
from trainbed.report.folder.choosing import check_schedule_folder
from trainbed.report.folder.format import RESULT_FORMAT, SIMULATED
from trainbed.report.folder.manifest import replace_result
from trainbed.report.writing import draft_report
from trainbed.studies.schedules.results import Results
from trainbed.system.drafts import Drafts, all_or_nothing
from trainbed.system.whole_writes import json_text

JOBS, SEGMENTS, SKIPPED = SCHEDULE_TABLES
_JOB_COLUMNS = (
    *("policy", "budget", "job", "model", "gpus", "arrival_s", "duration_s", "deadline_s", "start_s", "end_s"),
    *("jct_s", "waited_s", "shared_s", "restarts", "on_time", "cost", "refusal"),
)
_SEGMENT_COLUMNS = (
    *("policy", "budget", "job", "start_s", "end_s", "cluster", "gpu_type", "gpus", "gpu_ids", "sub_batch"),
    *("accumulation", "iterations_per_s", "slowdown", "partners", "overhead_s", "cost"),
)


def save_schedules(
    results: Results, folder: Path, overwrite: bool = False, figures: str | None = None, within: Drafts | None = None
) -> None:
    """Of an earlier result, it replaces only the files that it wrote."""
    from trainbed.studies.schedules.page import schedules_report

    report = schedules_report(results)
    about = {"format": RESULT_FORMAT, "clock": SIMULATED, "command": results.command, "trace": results.trace_name}
    summary = about | dict(results.summary) | {"versions": {"trainbed": metadata.version("trainbed")}}
    with all_or_nothing(within) as drafts:
        drafts.lock(folder)
        check_schedule_folder(folder, overwrite)
        drafts.write(folder / SUMMARY, json_text(summary))
        TableWriter(drafts.of(folder / JOBS), _JOB_COLUMNS).add(_job_rows(results))
        TableWriter(drafts.of(folder / SEGMENTS), _SEGMENT_COLUMNS).add(_segment_rows(results))
        TableWriter(drafts.of(folder / SKIPPED), ("place", "job", "reason", "value")).add(results.trace.skipped)
        draft_report(drafts, folder, report, figures)
        replace_result(drafts, folder)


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
