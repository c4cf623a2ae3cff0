"""What the report of a sweep says."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from trainbed.core.wording import counted
from trainbed.report.folder.settings import read_settings
from trainbed.report.page import Cell, Report, Table, milliseconds
from trainbed.report.run_findings import texts
from trainbed.studies.batch.page_parts import alarms, headline, provenance, run_link, runs_table, summaries, versions
from trainbed.studies.sweep.plots import MEASURES, sweep_plots
from trainbed.studies.sweep.result import SweepResult
from trainbed.studies.sweep.table import Row
from trainbed.studies.sweep.wording import bound_mark, warmup_left_out

_MOST_PLOTS, _MOST_ROWS = 24, 1000

_Groups = dict[tuple[str, ...], list[Row]]  # the seeds of each combination of the varied keys, scheme and job


def sweep_report(result: SweepResult) -> Report:
    groups: _Groups = {}
    for row in result.rows:
        groups.setdefault(tuple(row[key] for key in (*result.varied, "scheme", "job")), []).append(row)
    plots, runs = list(sweep_plots(result.rows, result.varied)), summaries(result.points)
    values = {
        key: list(dict.fromkeys(str(row[key]) for row in result.rows)) for key in (*result.varied, "scheme", "seed")
    }
    notes = texts(result.findings, "note")
    if len(plots) > _MOST_PLOTS:
        notes.append(f"The first {_MOST_PLOTS} of {len(plots)} plots are shown. `--figures` writes them all.")
    return Report(
        template="batch.html",
        title=f"Sweep of {counted(len(result.points), 'run')}",
        finding=headline(result, "sweep", _finding(result, groups)),
        provenance=provenance(result, " and ".join(sorted({row["clock"] for row in result.rows}))),
        status=result.status,
        alarms=alarms(result),
        warnings=texts(result.findings, "warning"),
        notes=notes,
        facts={"status": result.status} | {key: ", ".join(own) for key, own in values.items()} | versions(runs),
        settings=read_settings(Path(result.points[0]["folder"])),
        tables={"main": _table(result, groups), "runs": runs_table(result.points, result.folder)},
        data={"plots": plots[:_MOST_PLOTS]},
        figures=list(plots),
    )


def _widest_ratio(settings: Sequence["_Setting"]) -> float:
    return max(settings).mean_s / max(min(settings).mean_s, 1e-9)  # a script's iteration may take no time


def _measured(rows: list[Row], column: str) -> list[Row]:
    return [row for row in rows if row["counted"] and row[column] is not None]


def _mean(rows: list[Row], column: str) -> str:
    return bound_mark(rows) + milliseconds(fmean(row[column] for row in rows))


class _Setting(NamedTuple):
    mean_s: float
    name: str
    mean_ms: str


def _finding(result: SweepResult, groups: _Groups) -> str:
    """Of the job that the sweep changed most."""
    for column, measure in MEASURES.items():
        means: dict[str, list[_Setting]] = {}
        for (*values, scheme, job), rows in groups.items():
            if good := _measured(rows, column):
                varied = (f"{key}={value}" for key, value in zip(result.varied, values, strict=True))
                mean_s = fmean(row[column] for row in good)
                means.setdefault(job, []).append(_Setting(mean_s, ", ".join([scheme, *varied]), _mean(good, column)))
        if means:
            job = max(means, key=lambda job: _widest_ratio(means[job]))
            low, high = min(means[job]), max(means[job])
            if low.mean_ms == high.mean_ms:
                scope = " in every setting" if len(means[job]) > 1 else ""
                return f"The {measure} of job “{job}” was {low.mean_ms} ms{scope}."
            ends = f"from {low.mean_ms} ms ({low.name}) to {high.mean_ms} ms ({high.name})"
            scope = ", the widest ratio of any job" if len(means) > 1 else ""
            return f"The {measure} of job “{job}” ranged {ends}{scope}."
    return "No run of the sweep gave a time that can be trusted."


def _table(result: SweepResult, groups: _Groups) -> Table:
    lines: list[list[Cell | str]] = []
    for names, rows in list(groups.items())[:_MOST_ROWS]:
        cells: list[Cell | str] = ["-"] * 4
        for column, measure in MEASURES.items():
            if good := sorted(_measured(rows, column), key=lambda row: row[column]):
                ends = (
                    run_link(_mean([row], column), result.folder / row["folder"], result.folder, row["status"])
                    for row in (good[0], good[-1])
                )
                cells = [measure, _mean(good, column), *ends]
        seeds = sum(row["counted"] for row in rows)
        lines.append([*names, cells[0], Cell(f"{seeds} of {len(rows)}", warns=seeds < len(rows)), *cells[1:]])
    headings = [*result.varied, "Scheme", "Job", "Measure", "Seeds counted", "Mean ms", "Lowest seed", "Highest seed"]
    note = f"{warmup_left_out(result.rows)} The lowest and highest seed link to their runs."
    if len(groups) > _MOST_ROWS:
        note += f" The first {_MOST_ROWS} of {len(groups)} rows are shown: see sweep.csv."
    return Table(headings, lines, range(len(headings) - 4, len(headings)), note)
