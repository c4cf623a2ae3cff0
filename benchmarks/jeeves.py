"""JEEVES against the fixed schedules. Each step prints its table of docs/schemes.md, and resumes if it is stopped.

grid       GPT-3 175B on the planner's timeline, with each part's share of the gain
packets    some of that grid on packets, scaled
hardships  a small model on packets, unscaled, with what the paper left out
"""

import argparse
import json
import math
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from statistics import mean

from jeeves_scenarios import (
    GRID,
    HARDSHIPS,
    ON_PACKETS,
    PARTS,
    Cell,
    Settings,
    gpt3,
    small_model,
    with_parts,
)
from markdown_table import print_table

from studies import on_packets
from trainbed.core.units import SECOND
from trainbed.experiment.config.network import make_network
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.jobs.pipeline.entry import PipelineJob
from trainbed.schedulers.pipeline.planner import DoesNotFit
from trainbed.studies.batch.point import trainbed_identity

SCALE = 1000
ALL, NONE = frozenset(PARTS), frozenset[str]()
RIVALS = ("gpipe", "interleaved", "zero-bubble")


def planned_s(cell: Cell, choices: Settings, folder: Path) -> float:
    """Infinite if it does not fit."""
    file, key = folder / "grid.json", json.dumps([trainbed_identity(), gpt3(cell, choices)])
    known = json.loads(file.read_text()) if file.exists() else {}
    if key not in known:
        experiment = Experiment.model_validate(gpt3(cell, choices))
        (job,) = experiment.jobs
        assert isinstance(job, PipelineJob)
        try:
            known[key] = job.plan(experiment.seed, make_network(experiment)).choice.timeline.time / SECOND
        except DoesNotFit:
            known[key] = math.inf
        file.write_text(json.dumps(known, indent=1))
    return float(known[key])


def shares(times: Mapping[frozenset[str], float]) -> list[float]:
    """Shapley's: what a part saves, averaged over every order in which the three could be added."""

    def saved(part: str, size: int) -> float:
        others = map(frozenset, combinations(ALL - {part}, size))
        return mean(times[before] - times[before | {part}] for before in others)

    return [mean(saved(part, size) for size in range(len(PARTS))) / times[NONE] for part in PARTS]


def grid(folder: Path) -> None:
    subsets = [frozenset(parts) for size in range(len(PARTS) + 1) for parts in combinations(PARTS, size)]
    rows = []
    for cell in GRID:
        times = {parts: planned_s(cell, with_parts(parts), folder) for parts in subsets}
        rivals = (planned_s(cell, {"schedule": name, "division": "memory"}, folder) for name in RIVALS)
        gains = 1 - times[ALL] / times[NONE], *shares(times)
        seconds = (f"{times[parts]:.3f}" for parts in (NONE, frozenset({"turns"}), ALL))
        others = ("no fit" if math.isinf(time) else f"{time:.3f}" for time in rivals)
        rows.append((cell, *seconds, *(f"{gain:.1%}" for gain in gains), *others))
    print_table(("WAN, GPU memory", "1F1B", "with turns", "JEEVES", "Gain", *PARTS, *RIVALS), rows)


def packets(folder: Path) -> None:
    runs = {
        (cell, parts): gpt3(cell, with_parts(parts)) | {"scale": SCALE} for cell in ON_PACKETS for parts in (NONE, ALL)
    }
    summaries, rows = on_packets(runs, folder / "packets"), []
    for cell in ON_PACKETS:
        jobs = [summaries[cell, parts]["jobs"]["gpt"] for parts in (NONE, ALL)]
        planned, measured = [job["pipeline"]["planned_s"] for job in jobs], [job["iteration_s"][-1] for job in jobs]
        times = (f"{time:.3f} ({time / plan - 1:+.1%})" for time, plan in zip(measured, planned, strict=True))
        statuses = {summaries[cell, parts]["status"] for parts in (NONE, ALL)}
        gains = (f"{1 - jeeves / plain:.1%}" for plain, jeeves in (measured, planned))
        rows.append((cell, *times, *gains, ", ".join(sorted(statuses))))
    print_table(("WAN, GPU memory", "1F1B s", "JEEVES s", "Gain", "Planned gain", "Status"), rows)


def hardships(folder: Path) -> None:
    schedules = ("1f1b", "jeeves")
    runs = {
        (name, schedule, seed): small_model(hardship, schedule) | {"seed": seed}
        for name, hardship in HARDSHIPS.items()
        for schedule in schedules
        for seed in hardship.seeds
    }
    summaries, rows = on_packets(runs, folder / "hardships"), []
    for name, hardship in HARDSHIPS.items():
        jobs = ([summaries[name, schedule, seed]["jobs"]["gpt"] for seed in hardship.seeds] for schedule in schedules)
        plain, jeeves = ([1000 * mean(job["iteration_s"][hardship.iterations[1] :]) for job in own] for own in jobs)
        rows.append((name, _spread(plain), _spread(jeeves), f"{1 - mean(jeeves) / mean(plain):.0%}"))
    planned = [1000 * summaries["none", schedule, 1]["jobs"]["gpt"]["pipeline"]["planned_s"] for schedule in schedules]
    rows.insert(0, ("planned", f"{planned[0]:.0f}", f"{planned[1]:.0f}", f"{1 - planned[1] / planned[0]:.0%}"))
    print_table(("Hardship", "1F1B ms", "JEEVES ms", "Gain"), rows)


def _spread(values: list[float]) -> str:
    return f"{mean(values):.0f}" + f" ({min(values):.0f} to {max(values):.0f})" * (len(values) > 1)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (grid, packets, hardships)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("--out", type=Path, default=Path("results/jeeves"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    steps[arguments.step](arguments.out)
