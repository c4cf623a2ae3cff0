"""What the report of a sweep says."""

from statistics import fmean
from typing import NamedTuple

from trainbed.core.wording import counted
from trainbed.report.page import Cell, Cells, Report, Table, milliseconds
from trainbed.studies.batch.page_parts import batch_report, run_link
from trainbed.studies.batch.result import Row
from trainbed.studies.sweep.plots import MEASURES, sweep_plots
from trainbed.studies.sweep.result import SweepResult, bound_mark

_MOST_ROWS = 1000


def sweep_report(result: SweepResult) -> Report:
    facts = {key: ", ".join(map(str, result.values(key))) for key in (*result.varied, "scheme", "seed")}
    title, tables = f"Sweep of {counted(len(result.points), 'run')}", {"main": _table(result)}
    plots = list(sweep_plots(result))
    return batch_report(result, title, _headline(result), facts | {"clock": result.clock}, tables, plots)


def _measured(rows: list[Row], column: str) -> list[Row]:
    return [row for row in rows if row["counted"] and row[column] is not None]


def _mean(rows: list[Row], column: str) -> str:
    return bound_mark(rows) + milliseconds(fmean(row[column] for row in rows))


class _Setting(NamedTuple):
    mean_s: float
    name: str
    mean_ms: str


def _widest_ratio(settings: list[_Setting]) -> float:
    return max(settings).mean_s / max(min(settings).mean_s, 1e-9)  # a script's iteration may take no time


def _headline(result: SweepResult) -> str:
    """Of the job that the sweep changed most."""
    for column, measure in MEASURES.items():
        means: dict[str, list[_Setting]] = {}
        for (*values, scheme, job), rows in result.by_setting().items():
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


def _table(result: SweepResult) -> Table:
    groups, lines = result.by_setting(), list[Cells]()
    for names, rows in list(groups.items())[:_MOST_ROWS]:
        cells: Cells = ["-"] * 4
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
    note = f"{result.warmup_note} The lowest and highest seed link to their runs."
    if len(groups) > _MOST_ROWS:
        note += f" The first {_MOST_ROWS} of {len(groups)} rows are shown: see sweep.csv."
    return Table(headings, lines, range(len(headings) - 4, len(headings)), note)
