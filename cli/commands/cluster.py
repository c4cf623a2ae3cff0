"""The command that schedules a trace on one cluster."""

import json
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json
from trainbed.core.errors import InputError


def cluster(
    trace: Annotated[
        Path, typer.Argument(metavar="TRACE", help="The jobs; the format is detected.", show_default=False)
    ],
    gpus: Annotated[int, typer.Option(metavar="N", help="The cluster's GPUs.")] = 64,
    policy: Annotated[
        str, typer.Option(metavar="A,B", help="castor, fifo, sjf, tiresias, sjf-ffs, or FILE.py:Class.")
    ] = "castor,fifo,sjf,tiresias,sjf-ffs",
    profiles: Annotated[Path | None, typer.Option(metavar="PATH", help="A throughput table, or a folder.")] = None,
    gpu_type: Annotated[str | None, typer.Option(metavar="NAME", help="The GPUs' type, if not the trace's.")] = None,
    gpus_per_node: Annotated[int, typer.Option(metavar="N", help="The GPUs of one host.")] = 8,
    slowdown: Annotated[
        float, typer.Option(metavar="X", help="How many times slower jobs run on a shared GPU, where not measured.")
    ] = 1.5,
    measured_pairs: Annotated[bool, typer.Option(help="Use the profiles' slowdowns where they have any.")] = True,
    restart: Annotated[str, typer.Option(metavar="TIME", help="What a preempted job needs to restart.")] = "30s",
    as_json: Json = False,
) -> None:
    """Simulate a job trace on a GPU cluster, under Castor and other policies."""
    from trainbed import cluster_api
    from trainbed.cluster_views import show_cluster
    from trainbed.core.units import SECOND, parse_time

    try:
        restart_s = parse_time(restart) / SECOND
    except ValueError as error:
        raise InputError(f"--restart: {error}") from None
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
    )
    print(json.dumps(result.summary)) if as_json else show_cluster(result.summary)


COMMANDS = (cluster,)
