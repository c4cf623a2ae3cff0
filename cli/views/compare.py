"""What `trainbed compare` prints."""

import shutil
import textwrap

from trainbed.report.run_findings import labelled
from trainbed.studies.compare.against_assumed import MEANING, assumed_rows
from trainbed.studies.compare.analysis import SchemeResult
from trainbed.studies.compare.result import Comparison
from trainbed.studies.compare.wording import RANKINGS, alone_time, change, method, pairing, verdict, with_margin
from trainbed.views.run import print_table

_WIDEST_TEXT = 100
_SCHEMES_A_TABLE = 4
_MOST_JOBS = 24


def show_comparison(result: Comparison) -> None:
    first, last = result.seeds[0], result.seeds[-1]
    seeds = f"seeds {first} to {last}" if last > first else f"seed {first}"
    counts = ", ".join(f"{count} {status}" for status, count in result.statuses.items())
    _say(f"Measured on packets, {result.clock} clock, {seeds}. Runs: {counts}; {result.reused} finished earlier.")
    _say(f"The comparison is marked {result.status}.")
    if any(run.counted for scheme in result.schemes.values() for run in scheme.runs.values()):
        _say(" ".join(method(result)))
        print()
        if result.warmup:
            _show_times(result)
        _show_counters(result)
        _show_jobs(result)
        _show_assumed(result)
        _show_flows(result)
        _show_differences(result)
    for line in labelled(result.findings):
        _say(line, "  ")
    files = result.page, result.record, result.table, result.plot
    print(f"Results: {result.folder} ({', '.join(path.name for path in files if path)})")


def _say(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size((_WIDEST_TEXT, 0)).columns, _WIDEST_TEXT)
    print(textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False))


def _show_times(result: Comparison) -> None:
    def row(name: str, scheme: SchemeResult) -> tuple[str, ...]:
        scales = {"mean_iteration_s": 1000, "p99_iteration_s": 1000, "slowdown": 1, "slowdown_with_warmup": 1}
        figures = (with_margin(scheme.figures[key], scale, bound=bool(scheme.starved)) for key, scale in scales.items())
        return name, f"{sum(run.counted for run in scheme.runs.values())} of {len(scheme.runs)}", *figures

    rows = (row(*item) for item in result.schemes.items())
    print_table(("Scheme", "seeds", "mean iter. ms", "p99 ms", "slowdown", "with warm-up"), rows, status=result.status)


def _show_counters(result: Comparison) -> None:
    def row(name: str, scheme: SchemeResult) -> tuple[str, ...]:
        counters = (scheme.figures[key] for key in ("marks", "drops", "timeouts"))
        # A rare event must not round to none.
        counts = (with_margin(found, decimals=1 if found and 0 < found.mean < 10 else 0) for found in counters)
        return name, with_margin(scheme.figures["gpu_busy"], 100, 1), *counts

    rows = (row(*item) for item in result.schemes.items())
    print_table(("Scheme", "GPU busy %", "marks a run", "drops", "timeouts"), rows, status=result.status)


def _show_jobs(result: Comparison) -> None:
    def slowdown(scheme: SchemeResult, job: str) -> str:
        return with_margin(scheme.jobs.get(job, {}).get("slowdown"), bound=job in scheme.starved)

    def worst(scheme: SchemeResult) -> str:
        if scheme.worst_job is None:
            return "-"
        found = [run.worst_job for run in scheme.runs.values() if run.worst_job is not None]
        if len(set(found)) > 1:
            return f"{scheme.worst_job} ({found.count(scheme.worst_job)} of {len(found)})"
        return scheme.worst_job

    jobs, names = list(result.warmup), list(result.schemes) if result.warmup else []
    for start in range(0, len(names), _SCHEMES_A_TABLE):
        shown = names[start : start + _SCHEMES_A_TABLE]
        schemes = [result.schemes[name] for name in shown]
        rows = [
            (job, alone_time(result, job), *(slowdown(scheme, job) for scheme in schemes)) for job in jobs[:_MOST_JOBS]
        ]
        rows.append(
            ("(worst)", "", *(with_margin(s.figures["worst_slowdown"], bound=bool(s.starved)) for s in schemes))
        )
        rows.append(("(worst job)", "", *map(worst, schemes)))
        print_table(("Slowdown of", "alone ms", *shown), rows, status=result.status)
    if len(jobs) > _MOST_JOBS:
        print(f"The other {len(jobs) - _MOST_JOBS} jobs are in {result.table}.\n")


def _show_assumed(result: Comparison) -> None:
    names = list(result.schemes) if result.assumed_s else []
    for start in range(0, len(names), _SCHEMES_A_TABLE):
        shown = names[start : start + _SCHEMES_A_TABLE]
        rows = assumed_rows(result, shown)[:_MOST_JOBS]
        print_table(("Iteration ms of", "assumed", "alone", *shown), rows, status=result.status)
    if names:
        print(f"{MEANING}\n")


def _show_flows(result: Comparison) -> None:
    rows = [
        (
            *(name, job, with_margin(figures["mean_flow_s"], 1000), with_margin(figures["p99_flow_s"], 1000)),
            with_margin(figures["unfinished_flows"], decimals=1),
        )
        for name, scheme in result.schemes.items()
        for job, figures in scheme.jobs.items()
        if "flows" in figures
    ]
    if rows:
        print_table(("Scheme", "background", "mean flow ms", "p99 flow ms", "unfinished"), rows, 2, result.status)


def _show_differences(result: Comparison) -> None:
    first, *others = result.schemes
    if not others or not result.warmup:
        return
    ranking, keys = RANKINGS[result.ranked_by], (result.ranked_by, "worst_slowdown")
    rows = ((name, *(cell for key in keys for cell in change(result, name, key))) for name in others)
    print_table((f"Against {first}", f"{ranking} %", "", "worst job %", ""), rows, status=result.status)
    for text in filter(None, (verdict(result), pairing(result))):
        _say(text)
    print()
