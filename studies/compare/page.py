"""What the report of a comparison says."""

from pathlib import Path

from trainbed.core.wording import counted, first_few
from trainbed.report.folder.settings import read_settings
from trainbed.report.page import Cell, Report, Table
from trainbed.report.run_findings import texts
from trainbed.studies.batch.page_parts import alarms, headline, provenance, run_link, runs_table, summaries, versions
from trainbed.studies.compare.against_assumed import MEANING, assumed_rows
from trainbed.studies.compare.analysis import SchemeResult
from trainbed.studies.compare.plots import comparison_plots
from trainbed.studies.compare.result import Comparison
from trainbed.studies.compare.wording import (
    RANKINGS,
    alone_time,
    change,
    method,
    pairing,
    ranked_figure,
    verdict,
    with_margin,
)

_COLUMNS = {
    "slowdown": ("Slowdown", 1),
    "slowdown_with_warmup": ("With warm-up", 1),
    "worst_slowdown": ("Worst job", 1),
    "mean_iteration_s": ("Iteration ms", 1000),
    "p99_iteration_s": ("p99 ms", 1000),
}


def compare_report(result: Comparison) -> Report:
    plots, first = list(comparison_plots(result)), next(iter(result.schemes.values()))
    facts = {"clock": result.clock, "seeds": ", ".join(map(str, result.seeds)), "alone under": result.alone_scheme}
    return Report(
        template="batch.html",
        title=f"Comparison of {counted(len(result.schemes), 'scheme')} on {counted(len(result.seeds), 'seed')}",
        finding=headline(result, "comparison", _finding(result)),
        provenance=provenance(result, result.clock),
        status=result.status,
        alarms=alarms(result),
        warnings=texts(result.findings, "warning"),
        notes=texts(result.findings, "note"),
        facts={"status": result.status} | facts | versions(summaries(result.points)),
        settings=read_settings(Path(first.runs[result.seeds[0]].folder)),
        tables={
            "main": _scheme_table(result),
            "jobs": _job_table(result),
            "assumed": _assumed_table(result),
            "background": _background_table(result),
            "runs": runs_table(result.points, result.folder),
        },
        data={"plots": plots},
        figures=list(plots),
    )


def _finding(result: Comparison) -> str:
    if len(result.schemes) > 1 and (text := verdict(result)):
        return text
    if figures := [
        f"{ranked_figure(result, name)} under {name}"
        for name, scheme in result.schemes.items()
        if scheme.figures[result.ranked_by]
    ]:
        return f"The {RANKINGS[result.ranked_by]} was {', '.join(figures)}."
    if figures := [
        f"{with_margin(found, 1000)} ms for “{job}” under {name}"
        for name, scheme in result.schemes.items()
        for job, own in scheme.jobs.items()
        if (found := own.get("p99_flow_s"))
    ]:
        return f"The p99 flow completion time was {first_few(figures)}."
    return "No run gave figures to compare."


def _run_behind(result: Comparison, scheme: SchemeResult, text: str, figure: str, job: str | None = None) -> Cell:
    """A mean leads to the seed on which it was worst."""
    if not (values := scheme.by_seed(figure, job)):
        return Cell(text)
    return run_link(text, Path(scheme.runs[max(values, key=values.__getitem__)].folder), result.folder, "ok")


def _scheme_table(result: Comparison) -> Table:
    rows: list[list[Cell | str]] = []
    for name, scheme in result.schemes.items():
        figures = (
            _run_behind(result, scheme, with_margin(scheme.figures[key], scale, bound=bool(scheme.starved)), key)
            for key, (_, scale) in _COLUMNS.items()
        )
        counters = (with_margin(scheme.figures[key], decimals=1) for key in ("drops", "timeouts"))
        seeds = f"{sum(run.counted for run in scheme.runs.values())} of {len(scheme.runs)}"
        against = "-"
        if scheme.against_first.get(result.ranked_by):
            percent, word = change(result, name, result.ranked_by)
            against = f"{percent}%, {word}"
        rows.append([name, seeds, *figures, *counters, against])
    headings = "Scheme", "Seeds", *(heading for heading, _ in _COLUMNS.values()), "Drops", "Timeouts"
    note = " ".join([*method(result), pairing(result), "A figure links to the run in which it was highest."])
    against = f"{RANKINGS[result.ranked_by].capitalize()} against {next(iter(result.schemes))}"
    return Table([*headings, against], rows, range(1, len(headings)), note)


def _job_table(result: Comparison) -> Table:
    def cell(scheme: SchemeResult, job: str) -> Cell:
        text = with_margin(scheme.jobs.get(job, {}).get("slowdown"), bound=job in scheme.starved)
        return _run_behind(result, scheme, text, "slowdown", job)

    rows = [
        [Cell(job), Cell(alone_time(result, job)), *(cell(scheme, job) for scheme in result.schemes.values())]
        for job in result.warmup
    ]
    return Table(["Job", "Alone ms", *result.schemes], rows, range(1, len(result.schemes) + 2))


def _assumed_table(result: Comparison) -> Table:
    names = list(result.schemes)
    return Table(["Job", "Assumed", "Alone", *names], assumed_rows(result, names), range(1, len(names) + 3), MEANING)


def _background_table(result: Comparison) -> Table:
    rows: list[list[Cell | str]] = [
        [
            *(name, job),
            *(_run_behind(result, scheme, with_margin(own[k], 1000), k, job) for k in ("mean_flow_s", "p99_flow_s")),
            with_margin(own["unfinished_flows"], decimals=1),
        ]
        for name, scheme in result.schemes.items()
        for job, own in scheme.jobs.items()
        if "flows" in own
    ]
    return Table(["Scheme", "Job", "Mean flow ms", "p99 flow ms", "Unfinished"], rows, range(2, 5))
