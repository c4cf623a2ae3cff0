"""What jobs that really trained have to show: their losses, weights and accuracy."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainbed.core.findings import Finding, note, untrustworthy, warning
from trainbed.core.layout import STEPS, WEIGHTS, weights_file
from trainbed.core.tables import read_table
from trainbed.core.units import SECOND
from trainbed.model.faults import end_of_work
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.gnn.training import Floats, TrainingOutputs
from trainbed.workloads.program import Kind

_NOTABLE_OVERRUN = 0.05  # of the job's time


def collect_training(
    folder: Path, plan: Plan, job: TrainingGnn, times: list[float]
) -> tuple[dict[str, Any], list[Finding]]:
    """Joins what the ranks wrote into one file of weights. Returns the summary's `trained`, and findings."""
    outputs = TrainingOutputs(folder, job.name)
    findings = []
    try:
        entry = _entry(job, outputs, len(times), folder)
    except OSError as error:
        with suppress(OSError):
            (folder / weights_file(job.name)).unlink()  # half of one is no use
        entry = _entry(job, outputs, 0, folder)
        problem = f"what job '{job.name}' learned is lost: {error.strerror}"
        findings.append(untrustworthy("weights-lost", problem, job.name))
    shutil.rmtree(outputs.folder, ignore_errors=True)
    with suppress(OSError):
        (folder / WEIGHTS).rmdir()  # only if it is empty
    findings += _on_learning(job, entry, len(times))
    if plan.clock == "real" and times:
        findings += _overruns(plan, job, folder, times)
    return entry, findings


def _entry(job: TrainingGnn, outputs: TrainingOutputs, finished: int, folder: Path) -> dict[str, Any]:
    tasks, dataset = job.sizes.tasks, job.training.dataset
    by_worker = [_read(outputs.losses(worker))[:finished] for worker in range(tasks.workers if finished else 0)]
    with np.errstate(invalid="ignore"):
        losses = [np.mean(each, dtype=np.float64) for each in zip(*by_worker, strict=True)]
    entry: dict[str, Any] = {
        "loss": [float(loss) if np.isfinite(loss) else None for loss in losses],  # JSON has no NaN
        "diverged": not np.isfinite(losses).all(),
        "test_accuracy": None,
        "weights": None,
    }
    if finished != job.iterations:
        return entry
    from trainbed.hostagent.gnn.model import score_graph  # late, as few runs need torch out here

    weights = np.concatenate([_read(outputs.shard(server)) for server in range(tasks.servers)])
    entry["weights"] = weights_file(job.name)
    np.savez(folder / entry["weights"], allow_pickle=False, **job.training.named(weights))
    scores = score_graph(job.training, weights)[dataset.test]
    entry["diverged"] |= not (np.isfinite(weights).all() and np.isfinite(scores).all())
    if len(scores) and not entry["diverged"]:
        entry["test_accuracy"] = float(np.mean(scores.argmax(axis=1) == dataset.labels[dataset.test]))
    return entry


def _read(path: Path) -> Floats:
    return np.fromfile(path, np.float32)


def _on_learning(job: TrainingGnn, entry: Mapping[str, Any], finished: int) -> Iterator[Finding]:
    name = f"Job '{job.name}'"
    if entry["diverged"]:
        when = f" in iteration {entry['loss'].index(None)}" if None in entry["loss"] else ""
        text = (
            f"{name} diverged: its numbers became NaN or infinite{when}, so it has no accuracy. Its times still hold. "
            "Lower `learning_rate`, or scale the features down."
        )
        yield warning("diverged", text, job.name)
    if finished != job.iterations:
        text = f"{name} did not reach its last iteration, so it has no weights and no accuracy."
        yield note("no-accuracy", text, job.name)
    elif not len(job.training.dataset.test):
        text = f"{name} has no accuracy, because its graph has no test nodes. Lower `train_share`."
        yield note("no-accuracy", text, job.name)


def _overruns(plan: Plan, job: TrainingGnn, folder: Path, times: list[float]) -> Iterator[Finding]:
    """On the real clock, the real work can take longer than the time that it is charged."""
    excess: Counter[int] = Counter()
    for row in read_table(folder / STEPS):
        if row["job"] == job.name and row["kind"] == "compute":
            rank, iteration = int(row["rank"]), int(row["iteration"])
            index = [step.kind for step in job.programs[rank]].index(Kind.COMPUTE)
            taken = round((float(row["end_s"]) - float(row["start_s"])) * SECOND)
            start, work = round(float(row["start_s"]) * SECOND), job.step_duration(rank, iteration, index)
            excess[rank] += taken - (end_of_work(plan.slowdowns(job.hosts[rank]), start, work) - start)
    for rank, worst in excess.most_common(1):
        share = worst / SECOND / sum(times)
        if share > _NOTABLE_OVERRUN:
            problem = (
                f"the real work of {job.sizes.tasks.name(rank)} of job '{job.name}' outlasted its compute time by "
                f"{share:.0%} of the job's time (the virtual clock charges only the planned time)"
            )
            yield untrustworthy("short-of-cpu", problem, job.name)
