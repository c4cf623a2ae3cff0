"""The command that chooses clusters for jobs with deadlines and budgets."""

import json
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json
from trainbed.commands.schedule_options import At, Export, ExportCluster, Figures, NetworkFile, Out, Overwrite

_POLICIES = "cadds, fifo, edf, cheapest, fastest, elasticflow, all or FILE.py:Class; several with commas."


def broker(
    trace: Annotated[Path, typer.Argument(help="The job trace.", metavar="TRACE", show_default=False)],
    policy: Annotated[str, typer.Option(metavar="NAME", help=_POLICIES)] = "cadds",
    clusters: Annotated[Path | None, typer.Option(metavar="FILE", help="Clusters and their prices.")] = None,
    profiles: Annotated[Path | None, typer.Option(metavar="PATH", help="Throughput tables.")] = None,
    budget: Annotated[
        list[str] | None, typer.Option(metavar="DOLLARS", help="Shared by all jobs; several as in 500,2000,none.")
    ] = None,
    budget_period: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long the shared budget has to last, as in 30d.")
    ] = None,
    job_budget: Annotated[str | None, typer.Option(metavar="DOLLARS", help="Every job's own budget.")] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Every job's: 6h after it arrives, or 1.5x its duration.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Ask about this job alone.")] = None,
    out: Out = None,
    figures: Figures = None,
    export: Export = None,
    at: At = None,
    export_cluster: ExportCluster = None,
    network: NetworkFile = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Simulate which clusters meet the jobs' deadlines, and for how much."""
    from trainbed.schedulers.broker import request
    from trainbed.schedulers.broker.brokering import is_on_time
    from trainbed.studies.schedules.outputs import Outputs
    from trainbed.studies.schedules.results import Results, Run
    from trainbed.views.broker import runs_table, show_broker

    outputs = Outputs(out, overwrite, figures, export, at, network, export_cluster)
    result = request.broker(
        trace,
        policy,
        clusters=clusters,
        profiles=profiles,
        budget=budget,
        budget_period=budget_period,
        job_budget=job_budget,
        deadline=deadline,
        job=job,
    )
    if not as_json:
        show_broker(result)
    summary, runs = result.summary, [Run(run.schedule, run.budget) for run in result.runs]
    table = *runs_table(result), "All figures are simulated."
    written, lines = outputs.write(
        Results("broker", trace.name, result.trace, runs, summary, *table, result.notes, is_on_time)
    )
    for line in [json.dumps(summary | written)] if as_json else lines:
        print(line)


COMMANDS = (broker,)
