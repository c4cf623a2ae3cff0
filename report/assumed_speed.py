"""The iteration time that a scheduler assumed for a job, beside the one that a run or a prediction found."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

ASSUMED = "assumed_iteration_s"  # in a job's entry of summary.json


def assumed_times(jobs: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Of a summary's `jobs`."""
    return {name: job[ASSUMED] for name, job in jobs.items() if ASSUMED in job}


def speed_share(assumed_s: float, found_s: float | None, at_most: bool = False) -> str:
    if not found_s:
        return "-"
    bound = "<" if at_most else ""
    return f"{bound}{100 * assumed_s / found_s:.1f}%"


def beside_assumed(jobs: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str, str, str]]:
    """Job, assumed ms, mean ms and speed. The first iteration has TCP's slow start, so it counts only if alone."""
    rows = []
    for name, assumed_s in assumed_times(jobs).items():
        times = jobs[name]["iteration_s"]
        mean_s = fmean(times[1:] or times) if times else None
        rows.append((name, in_ms(assumed_s), in_ms(mean_s), speed_share(assumed_s, mean_s)))
    return rows


def in_ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:.3f}"
