"""Gsched against its rivals, on packets. Stop it at any time: the same command resumes.

tune     picks each scheme's setting on the tuning mixes
judge    runs those settings on the other mixes, or on those named, and records every run
report   prints the study's tables in docs/schemes.md from that record
"""

import argparse
import json
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from statistics import mean
from typing import Any

from capacity_bound import least_mean_slowdown
from flow_control_report import report
from mixes import FEWEST_ITERATIONS, JUDGING, TUNING, Mix, experiment, plan_of

from trainbed.api import compare
from trainbed.core.tables import TableWriter, read_table
from trainbed.experiment.config.loading import load
from trainbed.report.job_figures import JobShape, Record, is_counted
from trainbed.studies.batch.point import make_point
from trainbed.studies.batch.records import read_summary
from trainbed.studies.batch.running import BatchOptions, run_points
from trainbed.studies.batch.store import open_store
from trainbed.studies.compare.measuring import measure

HERE = Path(__file__).parent
TUNED, RUNS = HERE / "flow_control_tuned.json", HERE / "flow_control_runs.csv"
SEEDS, WARMUP = range(1, 6), 3
WARMUP_SHARE = 0.25  # of a judged run
_TURN_S = 3

Settings = dict[str, Any]

_DOUBLE, _UNPACED = {"ecn_scale": 2}, {"paced": False}
# Three for each scheme, and five for MLTCP. Thresholds and intervals suit transfers of 0.4 to 3 MB.
CANDIDATES: dict[str, list[Settings]] = {
    "dctcp": [_UNPACED, {}, _DOUBLE],
    "gsched": [_DOUBLE, {"pace": 0.97, **_DOUBLE}, {"gpu_weight": 0.5, "lead": "1500us", **_DOUBLE}],
    "pias": [
        {"thresholds": ["300kB", "600kB", "1.2MB", "2.4MB"], **_DOUBLE},
        {"thresholds": ["600kB"]},
        {"thresholds": ["1.2MB"], **_DOUBLE},
    ],
    "aalo": [
        {"first_threshold": "1MB", "factor": 3},
        {"first_threshold": "1MB", "factor": 2, "weighted": True, **_DOUBLE},
        {"first_threshold": "2.5MB", "factor": 10, **_DOUBLE},
    ],
    "crux": [_UNPACED, _DOUBLE, {"correction": False, **_DOUBLE}],
    "mltcp": [
        _UNPACED,
        {"signal": "ecn", **_UNPACED},
        {"gap": "2ms", "restart_window": 10, **_UNPACED},
        _DOUBLE,
        {"signal": "ecn", **_DOUBLE},
    ],
    "cassini": [_DOUBLE, {"drift": 0.9, **_DOUBLE}, {"stretch": 0.03, "overhead": 0.05, "margin": 0.01, **_DOUBLE}],
    "hedera": [
        {"interval": "10ms", **_DOUBLE},
        {"interval": "40ms", "demand": "measured", "large": 0.02, **_DOUBLE},
        {"interval": "40ms", "large": 0.02, **_DOUBLE},
    ],
}


def write_experiment(keys: Settings, file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(keys, indent=1))
    return file


def tune(folder: Path) -> None:
    variants = {
        f"{scheme}-{number}": {"base": scheme, **settings}
        for scheme, candidates in CANDIDATES.items()
        for number, settings in enumerate(candidates)
    }
    results = []
    for mix in TUNING:
        file = write_experiment(experiment(mix) | {"schemes": variants}, folder / f"{mix.name}.yaml")
        results.append(compare(file, list(variants), repeats=1, warmup=WARMUP, out=folder / mix.name))
    tuned = {}
    for scheme, candidates in CANDIDATES.items():
        labels = [f"{scheme}-{number}" for number in range(len(candidates))]
        scores = [mean(result.schemes[label].by_seed("slowdown")[1] for result in results) for label in labels]
        tuned[scheme] = candidates[scores.index(min(scores))]
        print(scheme, *(f"{score:.3f}" for score in scores), tuned[scheme])
    TUNED.write_text(json.dumps(tuned, indent=1) + "\n")


def judge(folder: Path, mixes: list[str]) -> None:
    schemes: dict[str, Settings] = json.loads(TUNED.read_text())
    enforcement = {key: value for key, value in schemes["gsched"].items() if key != "gpu_weight"}
    schemes |= {"gsched-priority": schemes["gsched"], "gsched-flow": schemes["gsched"], "ideal": enforcement}
    schemes["gsched-ecmp"] = {"base": "gsched", "choose_paths": False}
    rows: list[Mapping[str, object]] = [row for row in read_table(RUNS) if row["mix"] not in mixes]
    for mix in (mix for mix in JUDGING if mix.name in mixes):
        rows += judge_mix(mix, schemes, folder)
        TableWriter(RUNS, list(rows[0])).add(list(row.values()) for row in rows)
        print(f"{mix.name} is done.", flush=True)
    report(RUNS)


def judge_mix(mix: Mix, schemes: dict[str, Settings], folder: Path) -> Iterator[dict[str, object]]:
    """As `trainbed compare` does, except that a seed's jobs run alone one after another: a quarter fewer guests."""
    keys = experiment(mix) | {"schemes": schemes}
    plan, names = plan_of(keys), [name for name in schemes if name != "gsched-ecmp" or mix.network != "dumbbell"]
    together = write_experiment(keys, folder / f"{mix.name}.yaml")
    in_turn = write_experiment(one_after_another(keys), folder / f"{mix.name}-alone.yaml")
    points = {
        (name, seed): make_point(name, load(together, scheme=name, seed=seed)) for seed in SEEDS for name in names
    }
    points |= {("alone", seed): make_point("alone", load(in_turn, seed=seed)) for seed in SEEDS}
    with open_store(folder / mix.name, f"the study of {mix.name}") as store:
        run_points(list(points.values()), store, BatchOptions(retry_failed=True))
        records = {key: Record(read_summary(store.folder(point)) or {}) for key, point in points.items()}
    shapes = {
        job.name: JobShape(len(job.hosts), job.start / 1e9, None, (plan.duration or 0) / 1e9) for job in plan.jobs
    }
    for (name, seed), record in records.items():
        if not is_counted(record.summary):
            raise SystemExit(f"{name} on seed {seed} of {mix.name} does not count: {record.summary['reason']}")
    for seed in SEEDS:
        if any(sum(records["alone", seed].times(job)) > _TURN_S for job in shapes):
            raise SystemExit(f"on seed {seed} of {mix.name}, a job was not alone: the one before overran its turn.")
        alone = {job: mean(records["alone", seed].times(job)[WARMUP:]) for job in shapes}
        for name in names:
            record = records[name, seed]
            warmups = {job: ended_in_warmup(record.times(job), shape) for job, shape in shapes.items()}
            run = measure(record, shapes, warmups, alone)
            slowdowns = " ".join(f"{run.jobs[job]['slowdown']:.4f}" for job in shapes)
            row: dict[str, object] = {"mix": mix.name, "scheme": name, "seed": seed, "slowdowns": slowdowns}
            row |= {key: run.figures[key] for key in ("drops", "timeouts")}
            yield row | {"starved": len(run.starved), "bound": f"{least_mean_slowdown(plan, alone):.4f}"}


def ended_in_warmup(times: list[float], job: JobShape) -> int:
    """By time and not by count, or a scheme could starve a slow job early on at no cost to its figure."""
    return sum(job.start_s + end < WARMUP_SHARE * (job.deadline_s or 0) for end in accumulate(times))


def one_after_another(keys: Settings) -> Settings:
    """Each job keeps its name, and so its paths and its jitter."""
    turns = [
        job | {"start": f"{_TURN_S * turn}s", "iterations": FEWEST_ITERATIONS} for turn, job in enumerate(keys["jobs"])
    ]
    return keys | {"jobs": turns, "duration": None}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("tune", "judge", "report"))
    parser.add_argument("--out", type=Path, default=Path("results/flow-control"))
    names = [mix.name for mix in JUDGING]
    parser.add_argument("--mixes", nargs="+", choices=names, default=names, help="the record keeps the others")
    arguments = parser.parse_args()
    if arguments.step == "report":
        report(RUNS)
    elif arguments.step == "tune":
        tune(arguments.out)
    else:
        judge(arguments.out, arguments.mixes)
