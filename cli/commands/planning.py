"""The command that splits a model over sites."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import File, Json, SchemeOption, Seed, Sets
from trainbed.core.errors import InputError


def plan(
    file: File,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the chosen split as an experiment.")] = None,
    pick: Annotated[int, typer.Option(metavar="N", help="Which split to write; 1 is the fastest.")] = 1,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file that is there.")] = False,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="The job, if several have a model.")] = None,
    scheme: SchemeOption = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Rank the ways to split a model over the sites, and write the chosen one."""
    from trainbed.experiment.config.loading import read_document
    from trainbed.progress import progress_display
    from trainbed.studies.splitting import Splitter
    from trainbed.views.plan import show_ranking

    splitter = Splitter(read_document(file, scheme, seed, None, sets or ()), job)
    with progress_display() as progress:
        ranking = splitter.rank(progress)
    if not ranking.splits:
        reasons = "".join(f"\n  {s.replicas} x {s.stages} stages: {s.refusal}" for s in ranking.refused)
        raise InputError(f"{file}: no split of job '{ranking.job}' can run. Add hosts, or shrink the model.{reasons}")
    print(json.dumps(asdict(ranking))) if as_json else show_ranking(ranking)
    if not 1 <= pick <= len(ranking.splits):
        raise InputError(f"--pick {pick}: there is no such split. Use 1 to {len(ranking.splits)}.")
    if out:
        splitter.write(ranking.splits[pick - 1], out, overwrite)
    if not as_json:
        print(f"Wrote split {pick} to {out}" if out else "Add --out FILE to write the fastest as an experiment.")


COMMANDS = (plan,)
