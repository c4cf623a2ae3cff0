"""What `trainbed cluster` prints."""

from collections.abc import Mapping
from typing import Any

from trainbed.core.wording import first_few
from trainbed.views.run import print_table

_MOST_REASONS = 5
_TIMES = {
    "mean JCT": "mean_jct_s",
    "median": "median_jct_s",
    "p99": "p99_jct_s",
    "mean wait": "mean_wait_s",
    "makespan": "makespan_s",
}


def show_cluster(summary: Mapping[str, Any]) -> None:
    load = f", at an offered load of {summary['offered_load']:,.2f}" if summary["offered_load"] else ""
    print(
        f"{summary['jobs']:,} jobs ({summary['trace_format']}) on {summary['gpus']:,} {summary['gpu_type']} GPUs{load}."
    )
    headings, rows, legend = policy_table(summary)
    print(f"{legend}\n")
    print_table(headings, rows)
    for line in left_out_lines(summary):
        print(line)
    for note in summary["notes"]:
        print(f"Note: {note}")


def policy_table(summary: Mapping[str, Any]) -> tuple[tuple[str, ...], list[tuple[str, ...]], str]:
    """Its headings, its rows, and what they mean."""
    policies = summary["policies"]
    least = min((figures["mean_jct_s"] for figures in policies.values() if figures["finished"]), default=0)
    unit, seconds = ("hours", 3600) if least >= 3600 else ("minutes", 60) if least >= 120 else ("seconds", 1)
    first = summary["mean_jct_s"]
    rows = (
        (
            name,
            *("-" if figures[key] is None else f"{figures[key] / seconds:,.2f}" for key in _TIMES.values()),
            f"{figures['mean_jct_s'] / first:,.2f}" if first and figures["finished"] else "-",
            *(f"{figures[key]:,}" for key in ("shared", "restarts", "refused")),
        )
        for name, figures in policies.items()
    )
    legend = f"All times are simulated, in {unit}. JCT is the time from a job's arrival to its end."
    return ("policy", *_TIMES, "mean / first", "shared", "restarts", "refused"), list(rows), legend


def left_out_lines(summary: Mapping[str, Any]) -> list[str]:
    return [*summary["skipped_reasons"], *_refusal_lines(summary["policies"])]


def _refusal_lines(policies: Mapping[str, Any]) -> list[str]:
    by_whom: dict[tuple[int, str, str], list[str]] = {}
    for name, figures in policies.items():
        for refusal in figures["refusals"]:
            by_whom.setdefault((refusal["jobs"], refusal["reason"], refusal["first"]), []).append(name)
    lines = [
        f"{jobs:,} refused{'' if len(names) == len(policies) else ' by ' + ', '.join(names)}: {reason} (first: {first})"
        for (jobs, reason, first), names in by_whom.items()
    ]
    return first_few(lines, _MOST_REASONS, "\n", rest="\n... and {} more reasons, which --json lists").splitlines()
