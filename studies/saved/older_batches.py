"""Gives findings to a sweep or a comparison that was saved without them. Its numbers stay as they were written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainbed.core.findings import Finding, untrustworthy, warning
from trainbed.report.folder.format import STARVED_JOB, Summary
from trainbed.report.job_figures import CUT_OFF, is_counted
from trainbed.report.run_findings import UNCLASSIFIED, findings_of
from trainbed.studies.batch.point_findings import point_findings
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.result import OVERALL_STATUS, overall_status
from trainbed.studies.compare.result import Comparison
from trainbed.studies.sweep.result import SweepResult

_NO_WARMUP = warning(
    "no-warm-up",
    "An earlier Trainbed made this sweep. Its times include the warm-up, and leave out any iteration that `duration` "
    "cut off, so they do not compare with those of a new sweep or of a comparison.",
)


def comparison_with_findings(result: Comparison) -> Comparison:
    notes = {run.folder: scheme.notes for scheme in result.schemes.values() for run in scheme.runs.values()}
    summaries = [_summary(point, notes.get(point["folder"], ())) for point in result.points]
    counted = {run.folder: run.counted for scheme in result.schemes.values() for run in scheme.runs.values()}
    points = [
        point | {"counted": counted.get(point["folder"], is_counted(summary))}
        for point, summary in zip(result.points, summaries, strict=True)
    ]
    own = map(_from_caution, result.cautions)
    return replace(result, points=points, findings=[*own, *point_findings(points, summaries, CUT_OFF, counted)])


def sweep_with_findings(result: SweepResult) -> SweepResult:
    summaries = [_summary(point) for point in result.points]
    points = [point | {"counted": point["status"] == "ok"} for point in result.points]
    findings = [_NO_WARMUP, *point_findings(points, summaries, excused=())]
    status = overall_status(points, findings)
    starved = {
        (Path(point["folder"]).name, finding.job)
        for point, summary in zip(points, summaries, strict=True)
        for finding in findings_of(summary)
        if finding.code == STARVED_JOB
    }
    rows = []
    for row in result.rows:
        iterates = row["mean_iteration_s"] is not None
        added = {
            "counted": row["status"] == "ok",
            "warmup": 0 if iterates else None,
            "starved": (Path(row["folder"]).name, row["job"]) in starved if iterates else None,
            "mean_with_warmup_s": row["mean_iteration_s"],
            OVERALL_STATUS: status,
        }
        rows.append(row | added)
    return replace(result, rows=rows, points=points, findings=findings)


def _from_caution(text: str) -> Finding:
    if text.endswith("had only the warm-up's pace, which is not even a bound."):
        return untrustworthy(UNCLASSIFIED, text.removesuffix("."))
    return warning(UNCLASSIFIED, text)


def _summary(point: Mapping[str, Any], notes: Sequence[str] = ()) -> Summary:
    """The record's own word on how the run ended, as its folder may be gone."""
    saved = read_summary(Path(point["folder"])) or {"jobs": {}, "notes": notes}
    return saved | {"status": point["status"], "reason": point["reason"]}
