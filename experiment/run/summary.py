"""summary.json, worked out from the tables of a result folder."""

import platform
from collections import defaultdict
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainbed.core.findings import Finding, listed, untrustworthy, verdict, warning
from trainbed.core.layout import CONNECTIONS, QUEUES, STEPS
from trainbed.core.tables import read_table
from trainbed.core.torch_versions import installed_version
from trainbed.core.units import SECOND
from trainbed.core.wording import counted
from trainbed.experiment.config.loading import Loaded
from trainbed.experiment.endings import ending_findings
from trainbed.experiment.flow_summary import tally_flows
from trainbed.model.plan import Plan
from trainbed.report.folder.format import RESULT_FORMAT, Summary
from trainbed.testbed.workspace import Outcome
from trainbed.workloads.script import ScriptJob

_UNFINISHED = "the run is still going, or trainbed was killed outright, as by SIGKILL"


def summarise_so_far(folder: Path, loaded: Loaded, wall_s: float) -> Summary:
    """Of a run that is not over. It changes nothing in the folder."""
    return summarise(folder, loaded, Outcome(), wall_s, _UNFINISHED)


def summarise(folder: Path, loaded: Loaded, outcome: Outcome, wall_s: float, interruption: str | None) -> Summary:
    plan = loaded.plan
    jobs, flows = _jobs(folder, plan), tally_flows(folder, plan)
    # A flow's bytes are checked as they arrive, and a wrong one fails the run.
    jobs |= {name: {"iteration_s": [], "verified": True, "flows": tally.entry()} for name, tally in flows.items()}
    for job in plan.scripts:
        jobs[job.name]["ended"] = job.name in outcome.ended_scripts
    findings = [*loaded.findings, *outcome.findings]
    if interruption != _UNFINISHED:
        findings += _add_training(folder, plan, jobs)
    if outcome.finished and not outcome.failure:
        findings += ending_findings(plan, jobs)
        findings += [finding for name, tally in flows.items() for finding in tally.findings(name)]
    elif flows:
        findings.append(
            warning("unfinished-run", "The run was cut short, so flows that were unfinished may be missing.")
        )
    queues, last_sample_s = _queues(folder)
    if queues and not outcome.finished:
        text = f"The queues' totals are those of their last sample, at {last_sample_s:.4g} s, and so too low."
        findings.append(warning("unfinished-run", text))
    if plan.scale > 1 and outcome.timeouts:
        problem = f"TCP timed out {counted(outcome.timeouts, 'time')}, and under `scale` that says nothing of full size"
        findings.append(untrustworthy("scale-timeouts", problem))
    retransmits = [int(row["retransmits"]) for row in read_table(folder / CONNECTIONS)]
    # A job all on one host has no rows, and background flows write some of theirs before the end.
    is_counted = outcome.timeouts is not None or (bool(retransmits) and not flows)
    return {
        "format": RESULT_FORMAT,
        **verdict(findings, outcome.failure, interruption),
        "clock": plan.clock,
        "scheme": plan.scheme.label,
        "ecn": plan.scheme.ecn,
        "seed": plan.seed,
        "scale": plan.scale,
        "wall_s": round(wall_s, 2),
        "jobs": jobs,
        "queues": queues,
        "lost": outcome.lost,
        "retransmits": sum(retransmits) if is_counted else None,
        "timeouts": outcome.timeouts,
        "epoch_ns": outcome.epoch_ns,
        **listed(findings),
        "versions": {"kernel": outcome.kernel, "python": platform.python_version()}
        | {"trainbed": metadata.version("trainbed"), "torch": installed_version()}
        | {package: metadata.version(package) for package in ("mininet", "os-ken")},
    }


def _add_training(folder: Path, plan: Plan, jobs: dict[str, dict[str, Any]]) -> list[Finding]:
    if not plan.training_jobs:
        return []
    from trainbed.experiment.jobs.gnn.trained import collect_training  # it loads numpy

    trained = collect_training(folder, plan, jobs)
    for name, entry in trained.entries.items():
        jobs[name]["trained"] = entry
    return trained.findings


def _jobs(folder: Path, plan: Plan) -> dict[str, dict[str, Any]]:
    ends: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row in read_table(folder / STEPS):
        if row["kind"] == "iteration":
            ends[row["job"], int(row["iteration"])].append(round(float(row["end_s"]) * SECOND))
    jobs = {}
    for job in plan.jobs:
        marks = [job.start]
        while len(reported := ends[job.name, len(marks) - 1]) == len(job.hosts):
            if plan.duration and max(reported) > plan.duration:
                break
            marks.append(max(reported))
        times = [(end - start) / SECOND for start, end in pairwise(marks)]
        # A rank reports an iteration only after checking all that it received in it.
        verified = None if isinstance(job, ScriptJob) else bool(times)  # only a script knows its own values
        jobs[job.name] = {"iteration_s": times, "verified": verified, **job.details}
    return jobs


def _queues(folder: Path) -> tuple[list[dict[str, Any]], float]:
    """Their totals, and the time of the last sample."""
    last = {(row["port"], row["queue"]): row for row in read_table(folder / QUEUES)}
    numbers = ("queue", "bytes", "packets", "marks", "drops")
    totals = [{"port": row["port"], **{key: int(row[key]) for key in numbers}} for row in last.values()]
    return totals, max((float(row["time_s"]) for row in last.values()), default=0)
