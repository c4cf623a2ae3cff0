"""The commands that simulate a job trace: on one cluster, or over several with prices."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json, parse_option
from trainbed.schedulers.cluster.hardware import USUAL_GPUS_PER_NODE
from trainbed.schedulers.cluster.world import USUAL_RESTART_S, USUAL_SLOWDOWN

Out = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Save tables and report.html here.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results, or an earlier export.")]
Figures = Annotated[
    str | None, typer.Option("--figures", metavar="pdf|svg", help="With --out: also figures/, for a paper.")
]
Export = Annotated[
    Path | None,
    typer.Option("--export", metavar="FILE", help="Write a moment of the first policy's schedule as an experiment."),
]
At = Annotated[
    str | None, typer.Option("--at", metavar="TIME", help="The moment to export, as in 90min or 1.5h; the busiest.")
]
NetworkFile = Annotated[
    Path | None,
    typer.Option("--network", metavar="FILE", help="A file with the `topology` under the nodes; a leaf-spine."),
]
ExportCluster = Annotated[
    str | None, typer.Option("--export-cluster", metavar="NAME", help="The cluster to export; the busiest.")
]
Placement = Annotated[
    str, typer.Option("--placement", metavar="packed|predict", help="predict avoids network contention, and is slower.")
]
_PLACEMENT_NOTE = (
    "Jobs were placed by predicted contention (our own design). Simulated speeds do not depend on placement, "
    "so the gain shows only on packets: see --export."
)
_POLICIES = "cadds, fifo, edf, cheapest, fastest, elasticflow, all or FILE.py:Class; several with commas."


def cluster(
    trace: Annotated[
        Path, typer.Argument(metavar="TRACE", help="The jobs; the format is detected.", show_default=False)
    ],
    gpus: Annotated[int, typer.Option(metavar="N", help="The cluster's GPUs.")] = 64,
    policy: Annotated[
        str, typer.Option(metavar="A,B", help="castor, fifo, sjf, tiresias, sjf-ffs, castor-pair, or FILE.py:Class.")
    ] = "castor,fifo,sjf,tiresias,sjf-ffs",
    profiles: Annotated[Path | None, typer.Option(metavar="PATH", help="A throughput table, or a folder.")] = None,
    gpu_type: Annotated[str | None, typer.Option(metavar="NAME", help="The GPUs' type, if not the trace's.")] = None,
    gpus_per_node: Annotated[int, typer.Option(metavar="N", help="The GPUs of one host.")] = USUAL_GPUS_PER_NODE,
    slowdown: Annotated[
        float, typer.Option(metavar="X", help="How many times slower jobs run on a shared GPU, where not measured.")
    ] = USUAL_SLOWDOWN,
    measured_pairs: Annotated[bool, typer.Option(help="Use the profiles' slowdowns where they have any.")] = True,
    restart: Annotated[
        str, typer.Option(metavar="TIME", help="What a preempted job needs to restart.")
    ] = f"{USUAL_RESTART_S:g}s",
    placement: Placement = "packed",
    out: Out = None,
    figures: Figures = None,
    export: Export = None,
    at: At = None,
    network: NetworkFile = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Simulate a job trace on a GPU cluster, under Castor and other policies."""
    from trainbed import cluster_api
    from trainbed.core.units import SECOND, parse_time
    from trainbed.studies.schedules.outputs import Outputs
    from trainbed.studies.schedules.results import Results, Run
    from trainbed.views.cluster import left_out_lines, policy_table, show_cluster

    outputs = Outputs(out, overwrite, figures, export, at, network, placement=placement)
    restart_s = parse_option("--restart", restart, parse_time) / SECOND
    with redirect_stdout(sys.stderr):  # what a user's policy prints must not get into the JSON
        result = cluster_api.cluster(
            trace,
            gpus,
            policy,
            profiles=profiles,
            gpu_type=gpu_type,
            gpus_per_node=gpus_per_node,
            slowdown=slowdown,
            measured_pairs=measured_pairs,
            restart_s=restart_s,
            placement=placement,
            network=network,
        )
    summary, runs = result.summary, [Run(schedule) for schedule in result.schedules.values()]
    if placement == "predict":
        summary["notes"].append(_PLACEMENT_NOTE)
    if not as_json:
        show_cluster(summary)
    notes = [*left_out_lines(summary), *summary["notes"]]
    written, lines = outputs.write(
        Results("cluster", trace.name, result.trace, runs, summary, *policy_table(summary), notes)
    )
    for line in [json.dumps(summary | written)] if as_json else lines:
        print(line)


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


COMMANDS = (cluster, broker)
