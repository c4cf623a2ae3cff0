"""The command that schedules a trace on one cluster."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json
from trainbed.commands.schedule_options import At, Export, Figures, NetworkFile, Out, Overwrite, Placement
from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.hardware import USUAL_GPUS_PER_NODE
from trainbed.schedulers.cluster.world import USUAL_RESTART_S, USUAL_SLOWDOWN

_PLACEMENT_NOTE = (
    "Jobs were placed by predicted contention (our own design). Simulated speeds do not depend on placement, "
    "so the gain shows only on packets: see --export."
)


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
    try:
        restart_s = parse_time(restart) / SECOND
    except ValueError as error:
        raise InputError(f"--restart: {error}") from None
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


COMMANDS = (cluster,)
