"""Findings on how far each job got before its run, or its prediction, ended."""

from collections.abc import Iterator, Mapping
from typing import Any

from trainbed.core.findings import Finding, note, untrustworthy
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.report.folder.format import NO_ITERATION, STARVED_JOB, STUCK


def ending_findings(plan: Plan, entries: Mapping[str, Mapping[str, Any]]) -> Iterator[Finding]:
    """Of a run that reached its end. `entries` are the summary's `jobs`."""
    for job in plan.jobs:
        if job.traffic:
            continue
        name, times = job.name, entries[job.name]["iteration_s"]
        if not times:
            yield untrustworthy(NO_ITERATION, f"job '{name}' finished no iteration within the duration", name)
        if len(times) == job.iterations or entries[name].get("ended") or not plan.duration:
            continue
        if job.iterations:
            text = f"`duration` ended job '{name}' after {len(times)} of {job.iterations} iterations."
            yield note("cut-short", text, name)
        unfinished = (plan.duration - job.start) / SECOND - sum(times)
        if times and unfinished > STUCK * max(times):
            problem = (
                f"`duration` ended with job '{name}' starved: its unfinished iteration had lasted "
                f"{1000 * unfinished:.4g} ms. That is in none of its times, so they read too low"
            )
            yield untrustworthy(STARVED_JOB, problem, name)
