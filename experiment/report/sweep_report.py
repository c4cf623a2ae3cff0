"""What the report of a sweep says."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from trainbed.core.spelling import counted
from trainbed.experiment.batch.records import read_summary
from trainbed.experiment.compare.cautions import listed
from trainbed.experiment.folder import read_settings
from trainbed.experiment.report.batch_parts import alarms, run_link, runs_table, summaries, versions
from trainbed.experiment.report.charts import Plot, Series, rounded
from trainbed.experiment.report.page import Cell, Report, Table, milliseconds
from trainbed.experiment.report.schedule import Schedule
from trainbed.experiment.sweep.panels import Axis, Panel, make_axes, make_panels
from trainbed.experiment.sweep.sweeping import SweepResult
from trainbed.experiment.sweep.table import Row

_MEASURES = {"mean_iteration_s": "mean iteration time", "p99_flow_s": "p99 flow completion time"}
_MOST_PLOTS, _MOST_ROWS, _MOST_NOTES = 24, 1000, 12

_Groups = dict[tuple[str, ...], list[Row]]  # the seeds of each combination of the varied keys, scheme and job


def sweep_report(result: SweepResult) -> Report:
    groups: _Groups = {}
    for row in result.rows:
        groups.setdefault(tuple(row[key] for key in (*result.varied, "scheme", "job")), []).append(row)
    plots, runs = list(_plots(result)), summaries(result.points)
    values = {
        key: list(dict.fromkeys(str(row[key]) for row in result.rows)) for key in (*result.varied, "scheme", "seed")
    }
    counts = Counter(note for summary in runs for note in dict.fromkeys(summary["notes"]))
    notes = [note + f" (In {count} of {len(runs)} runs.)" * (count < len(runs)) for note, count in counts.items()]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more notes are on the pages of the runs."]
    notes[:0] = _starvation(result)
    if len(plots) > _MOST_PLOTS:
        notes.append(f"The first {_MOST_PLOTS} of {len(plots)} plots are shown. `--figures` writes them all.")
    return Report(
        template="batch.html",
        title=f"Sweep of {counted(len(result.points), 'run')}",
        finding=_finding(result, groups),
        provenance=f"Measured on packets, {' and '.join(sorted({row['clock'] for row in result.rows}))} clock",
        alarms=alarms(result.points),
        notes=notes,
        facts={key: ", ".join(own) for key, own in values.items()} | versions(runs),
        settings=read_settings(Path(result.points[0]["folder"])),
        tables={"main": _table(result, groups), "runs": runs_table(result.points, result.folder)},
        data={"plots": plots[:_MOST_PLOTS]},
        figures=list(plots),
    )


def _starvation(result: SweepResult) -> Iterator[str]:
    labels = []
    for point in (point for point in result.points if point["status"] == "ok"):
        folder = Path(point["folder"])
        if (summary := read_summary(folder)) and any(map(Schedule(folder, summary).starved_for, summary["jobs"])):
            labels.append(f"“{point['label']}”")
    if labels:
        yield (
            f"Caution: `duration` ended with a job starved in {counted(len(labels), 'run')}: {listed(labels)}. Its "
            "unfinished iteration is in no time on this page, so its times there read too low."
        )


def _measured(rows: list[Row], column: str) -> list[Row]:
    return [row for row in rows if row["status"] == "ok" and row[column] is not None]


def _finding(result: SweepResult, groups: _Groups) -> str:
    """Of the job that the sweep changed most."""
    for column, measure in _MEASURES.items():
        means: dict[str, list[tuple[float, str]]] = {}
        for (*values, scheme, job), rows in groups.items():
            if good := _measured(rows, column):
                where = ", ".join(
                    [scheme, *(f"{key}={value}" for key, value in zip(result.varied, values, strict=True))]
                )
                means.setdefault(job, []).append((fmean(row[column] for row in good), where))
        if means:
            job = max(means, key=lambda job: max(means[job])[0] / min(means[job])[0])
            low, high = (milliseconds(pick(means[job])[0]) for pick in (min, max))
            if low == high:
                return f"The {measure} of job “{job}” was {low} ms" + " in every setting" * (len(means[job]) > 1) + "."
            ends = f"from {low} ms ({min(means[job])[1]}) to {high} ms ({max(means[job])[1]})"
            return (
                f"The {measure} of job “{job}” ranged {ends}" + ", the widest ratio of any job" * (len(means) > 1) + "."
            )
    return "No run of the sweep gave a time that can be trusted."


def _table(result: SweepResult, groups: _Groups) -> Table:
    lines: list[list[Cell | str]] = []
    for names, rows in list(groups.items())[:_MOST_ROWS]:
        cells: list[Cell | str] = ["-"] * 4
        for column, measure in _MEASURES.items():
            if good := sorted(_measured(rows, column), key=lambda row: row[column]):
                ends = (
                    run_link(milliseconds(row[column]), result.folder / row["folder"], result.folder, "ok")
                    for row in (good[0], good[-1])
                )
                cells = [measure, milliseconds(fmean(row[column] for row in good)), *ends]
        ok = sum(row["status"] == "ok" for row in rows)
        lines.append([*names, cells[0], Cell(f"{ok} of {len(rows)}", warns=ok < len(rows)), *cells[1:]])
    headings = [*result.varied, "Scheme", "Job", "Measure", "Seeds ok", "Mean ms", "Lowest seed", "Highest seed"]
    note = "Only runs that are ok count, with every iteration that they finished, warm-up included. "
    note += "The lowest and highest seed link to their runs."
    note += f" The first {_MOST_ROWS} of {len(groups)} rows are shown: see sweep.csv." * (len(groups) > _MOST_ROWS)
    return Table(headings, lines, range(len(headings) - 4, len(headings)), note)


def _plots(result: SweepResult) -> Iterator[Plot]:
    schemes = list(dict.fromkeys(row["scheme"] for row in result.rows))
    several = len({row["seed"] for row in result.rows}) > 1
    spread = "Means over seeds; bars span the lowest and highest seed." if several else "One seed, so no spread."
    for axis in make_axes(result.rows, result.varied):
        for column, measure in _MEASURES.items():
            for panel in (panel for panel in make_panels(result.rows, axis.key, result.varied, column) if panel.times):
                series = [_series(panel, axis, scheme, schemes) for scheme in schemes if scheme in panel.times]
                note = spread + f" Left out: {panel.omissions}." * bool(panel.left_out)
                name = "-".join([panel.job, "by", axis.key, *panel.held.values()])
                labels = axis.key + " (log scale)" * axis.logarithmic, f"{measure} (ms)"
                ticks = [(place, value) for value, place in axis.places.items()]
                yield Plot(name, f"J{panel.title[1:]}", *labels, series, note, ticks, axis.logarithmic)


def _series(panel: Panel, axis: Axis, scheme: str, schemes: list[str]) -> Series:
    # A value with no good run breaks the line: drawing across it would invent a measurement.
    times = [panel.times[scheme].get(value, [math.nan]) for value in axis.places]
    mean, low, high = (rounded(1000 * of(seeds) for seeds in times) for of in (fmean, min, max))
    index = schemes.index(scheme)
    return Series(
        scheme, axis.places_of(index, len(schemes)), mean, "marked" if axis.numeric else "dots", index, low, high
    )
