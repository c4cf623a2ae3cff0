"""What `trainbed sweep` prints."""

import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean
from typing import Any

from trainbed.report.run_findings import labelled, texts
from trainbed.studies.batch.result import UNFINISHED, BatchResult, Row
from trainbed.studies.sweep.result import SWEEP_RECORD, SweepResult, bound_mark
from trainbed.views.run import print_table

_MOST_ROWS = 60
_MOST_PROBLEMS = 10
_MOST_FINDINGS = 20
_LONGEST_FINDING = 600  # characters: one can name thousands of runs


def sweep_report(result: SweepResult) -> dict[str, Any]:
    return {
        "folder": str(result.folder),
        "table": str(result.table),
        "page": result.page and str(result.page),
        "plots": [str(path) for path in result.plots],
        "status": result.status,
        "statuses": result.statuses,
        "reused": result.reused,
        "points": result.points,
        "findings": [asdict(finding) for finding in result.findings],
    }


def show_sweep(result: SweepResult) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in result.statuses.items())
    print(f"Measured on packets, {result.clock} clock. Points: {counts}; {result.reused} finished earlier.")
    print(f"The sweep is marked {result.status}. {result.warmup_note}\n")
    keys, groups = [*result.varied, "scheme", "job"], result.by_setting()
    if len(groups) <= _MOST_ROWS:
        lines = ((*names, *_over_seeds(rows)) for names, rows in groups.items())
        print_table((*keys, "seeds counted", "mean ms", "lowest seed", "highest seed"), lines, len(keys), result.status)
    findings = labelled(result.findings)
    for line in findings[:_MOST_FINDINGS]:
        print(textwrap.shorten(line, _LONGEST_FINDING))
    if len(findings) > _MOST_FINDINGS:
        print(f"The report and {SWEEP_RECORD} have {len(findings) - _MOST_FINDINGS} more findings.")
    print(f"Table: {result.table}")
    for plot in result.plots:
        print(f"Plot: {plot}")
    if result.page:
        print(f"Report: {result.page}")


def warn_of_problems(result: BatchResult) -> None:
    """Says on standard error why the exit status is not 0."""
    if result.status == "ok":
        return
    points = result.points
    problems = [point for point in points if not point["counted"] and point["status"] not in UNFINISHED]
    lines = [f"point '{p['label']}' is marked {p['status']}: {p['reason']}" for p in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS} more: see the report in {result.folder}")
    if any(point["status"] == "failed" for point in points):
        lines.append("failed points are not run again unless you add --retry-failed.")
    left = sum(point["status"] in UNFINISHED for point in points)
    if left:
        lines.append(f"interrupted, with {left} of {len(points)} points to go. Run the command again to resume.")
    if not lines:
        lines = texts(result.findings, "untrustworthy")
    for line in (*lines, f"the result is marked {result.status}."):
        print(f"trainbed: {line}", file=sys.stderr)


def _over_seeds(rows: Sequence[Row]) -> tuple[str, ...]:
    counted = [row for row in rows if row["counted"]]
    seeds = f"{len(counted)} of {len(rows)}"
    timed = [row for row in counted if row["mean_iteration_s"] is not None]  # a background job has no iterations
    if not timed:
        return seeds, "-", "-", "-"
    timed.sort(key=lambda row: row["mean_iteration_s"])
    return seeds, _mean_ms(timed), _mean_ms(timed[:1]), _mean_ms(timed[-1:])


def _mean_ms(rows: Sequence[Row]) -> str:
    return f"{bound_mark(rows)}{1000 * mean(row['mean_iteration_s'] for row in rows):.3f}"
