"""summary.json, worked out from the tables of a result folder."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainbed.core.layout import CONNECTIONS, QUEUES, STEPS
from trainbed.core.spelling import counted
from trainbed.core.tables import read_table
from trainbed.core.units import SECOND
from trainbed.experiment.flow_summary import tally_flows
from trainbed.experiment.loading import Loaded
from trainbed.model.plan import Plan
from trainbed.testbed.workspace import Outcome
from trainbed.workloads.script import ScriptJob

RESULT_FORMAT = 1
MEASURED = ("ok", "untrustworthy")  # the statuses of a run that reached its end
PREDICTED, SIMULATED = "predicted", "simulated"  # in place of a clock
STUCK = 1.5  # an unfinished iteration of this many times the longest is more than an ordinary one cut in two
_MOST_DOUBTS = 5
_UNFINISHED = "the run is still going, or trainbed was killed outright, as by SIGKILL"

Summary = dict[str, Any]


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
    training_notes, training_doubts = ([], []) if interruption == _UNFINISHED else _add_training(folder, plan, jobs)
    if outcome.finished and not outcome.failure:
        endings = [*cut_short(plan, jobs), *(note for name, tally in flows.items() for note in tally.notes(name))]
    else:
        endings = ["The run was cut short, so flows that were unfinished may be missing."] if flows else []
    queues, last_sample_s = _queues(folder)
    if queues and not outcome.finished:
        endings.append(f"The queues' totals are those of their last sample, at {last_sample_s:.4g} s, and so too low.")
    doubts = outcome.doubts + loaded.scale_findings.doubts + training_doubts
    if plan.scale > 1 and outcome.timeouts:
        how_often = counted(outcome.timeouts, "time")
        doubts.append(f"TCP timed out {how_often}, and under `scale` that says nothing of full size")
    verdict = verdict_on(interruption, outcome.failure, doubts + idle_jobs(jobs))  # last, which `compare` relies on
    connections = list(read_table(folder / CONNECTIONS))
    is_counted = bool(connections) or outcome.timeouts is not None  # a job all on one host has none
    return {
        "format": RESULT_FORMAT,
        **verdict,
        "clock": plan.clock,
        "scheme": plan.scheme.label,
        "ecn": plan.scheme.ecn,
        "seed": plan.seed,
        "scale": plan.scale,
        "wall_s": round(wall_s, 2),
        "jobs": jobs,
        "queues": queues,
        "lost": outcome.lost,
        "retransmits": sum(int(row["retransmits"]) for row in connections) if is_counted else None,
        "timeouts": outcome.timeouts,
        "epoch_ns": outcome.epoch_ns,
        "notes": loaded.notes + loaded.scale_findings.notes + outcome.notes + endings + training_notes,
        "versions": {"kernel": outcome.kernel, "python": platform.python_version()}
        | {package: metadata.version(package) for package in ("trainbed", "torch", "mininet", "os-ken")},
    }


def _add_training(folder: Path, plan: Plan, jobs: dict[str, dict[str, Any]]) -> tuple[list[str], list[str]]:
    """Returns its notes and its doubts."""
    if not plan.training_jobs:
        return [], []
    from trainbed.experiment.gnn.trained import collect_training  # it loads numpy

    trained = collect_training(folder, plan, jobs)
    for name, entry in trained.entries.items():
        jobs[name]["trained"] = entry
    return trained.notes, trained.doubts


def verdict_on(interruption: str | None, failure: str | None, doubts: list[str]) -> dict[str, str]:
    if interruption:
        return {"status": "interrupted", "reason": interruption}
    if failure:
        return {"status": "failed", "reason": failure}
    if doubts:
        more = f"; and {len(doubts) - _MOST_DOUBTS} more" if len(doubts) > _MOST_DOUBTS else ""
        return {"status": "untrustworthy", "reason": "; ".join(doubts[:_MOST_DOUBTS]) + more}
    return {"status": "ok"}


def idle_jobs(jobs: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"job '{name}' finished no iteration within the duration"
        for name, job in jobs.items()
        if not job["iteration_s"] and "flows" not in job
    ]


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


def cut_short(plan: Plan, jobs: dict[str, dict[str, Any]]) -> list[str]:
    done = {name: len(job["iteration_s"]) for name, job in jobs.items()}
    short = (job for job in plan.jobs if done[job.name] < (job.iterations or 0) and not jobs[job.name].get("ended"))
    return [
        f"`duration` ended job '{job.name}' after {done[job.name]} of {job.iterations} iterations." for job in short
    ] + list(_starvation(plan, jobs))


def _starvation(plan: Plan, jobs: dict[str, dict[str, Any]]) -> Iterator[str]:
    for job in plan.jobs if plan.duration else ():
        times = jobs[job.name]["iteration_s"]
        unfinished = ((plan.duration or 0) - job.start) / SECOND - sum(times)
        if (
            times
            and len(times) != job.iterations
            and not jobs[job.name].get("ended")
            and unfinished > STUCK * max(times)
        ):
            yield (
                f"`duration` ended with job '{job.name}' starved: its unfinished iteration had lasted "
                f"{1000 * unfinished:.4g} ms. That is in none of its times, so they read too low."
            )


def _queues(folder: Path) -> tuple[list[dict[str, Any]], float]:
    """Their totals, and the time of the last sample."""
    last = {(row["port"], row["queue"]): row for row in read_table(folder / QUEUES)}
    numbers = ("queue", "bytes", "packets", "marks", "drops")
    totals = [{"port": row["port"], **{key: int(row[key]) for key in numbers}} for row in last.values()]
    return totals, max((float(row["time_s"]) for row in last.values()), default=0)
