"""The options with which `cluster` and `broker` write files."""

from pathlib import Path
from typing import Annotated

import typer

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
