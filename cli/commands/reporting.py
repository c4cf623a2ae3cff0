"""Commands that read a result folder."""

import json
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Of a run, comparison or sweep.", show_default=False)],
    figures: Annotated[
        str | None, typer.Option(metavar="pdf|svg", help="Also write figures/, for a paper, with their data.")
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Also write a run's trace.json, for Perfetto.")] = False,
    as_json: Json = False,
) -> None:
    """Write a result folder's report.html again, and export its figures or trace."""
    from trainbed.studies.saved import opening as saved

    files = [str(path) for path in saved.report(folder, figures=figures, trace=trace)]
    print(json.dumps({"files": files}) if as_json else "\n".join(files))


COMMANDS = (report,)
