"""Commands that read an experiment file, and run it."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainbed.commands.options import (
    ClockOption,
    File,
    Jobs,
    Json,
    RetryFailed,
    Scheduler,
    SchemeOption,
    Seed,
    Sets,
    complete_scheme,
)

if TYPE_CHECKING:
    from trainbed.experiment.config.loading import Loaded


def _exit_by(status: str) -> typer.Exit:
    return typer.Exit({"ok": 0, "untrustworthy": 3}.get(status, 1))


def _load(
    file: Path, scheme: str | None, seed: int | None, sets: list[str] | None, clock: str | None = None
) -> "Loaded":
    from trainbed.experiment.config.loading import load
    from trainbed.progress import progress_display

    with progress_display() as progress:
        return load(file, scheme=scheme, seed=seed, clock=clock, sets=sets or (), progress=progress)


def check(file: File, scheme: SchemeOption = None, seed: Seed = None, sets: Sets = None, as_json: Json = False) -> None:
    """Validate an experiment, and show it with every default filled in."""
    from trainbed.views.run import check_report, show_check

    loaded = _load(file, scheme, seed, sets)
    if as_json:
        print(json.dumps(check_report(loaded)))
    else:
        show_check(loaded)


def run(
    file: File,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The result folder; a new one in results/.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the results that are in DIR.")] = False,
    clock: ClockOption = None,
    scheme: SchemeOption = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run an experiment on packets."""
    from trainbed.core.findings import doubts_among
    from trainbed.experiment.config.bundle import bundle
    from trainbed.experiment.run.runner import Interrupted, run_and_report
    from trainbed.progress import progress_display
    from trainbed.report.folder.choosing import chosen_folder
    from trainbed.views.run import show_run

    loaded = _load(file, scheme, seed, sets, clock)
    for doubt in doubts_among(loaded.findings):
        print(f"trainbed: this run will be marked untrustworthy: {doubt}.", file=sys.stderr)
    try:
        with chosen_folder(out, file) as folder, progress_display() as progress:
            result = run_and_report(loaded.checked_plan, bundle(loaded), folder, overwrite, progress)
    except Interrupted as stop:
        result = stop.result
        if not result.page:
            print(f"trainbed: stopped before the report. `trainbed report {result.folder}` writes it.", file=sys.stderr)
    if as_json:
        print(json.dumps(result.summary))
    else:
        show_run(loaded.plan, result)
    status = result.summary["status"]
    if status != "ok":
        print(f"trainbed: the run is marked {status}: {result.summary['reason']}", file=sys.stderr)
    raise _exit_by(status)


def predict(
    file: File,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save summary.json and the steps here.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the prediction that is in DIR.")] = False,
    scheme: SchemeOption = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Predict a run in seconds, with a flow-level model in place of packets."""
    from trainbed.experiment.predict.prediction import predict_plan
    from trainbed.progress import progress_display
    from trainbed.report.folder.choosing import check_prediction_folder
    from trainbed.views.run import show_prediction

    if out:
        check_prediction_folder(out, overwrite)
    loaded = _load(file, scheme, seed, sets)
    with progress_display() as progress:
        prediction = predict_plan(loaded.plan, progress)
    if out:
        prediction.save(out, overwrite)
    if as_json:
        print(json.dumps(prediction.summary))
    else:
        show_prediction(loaded.plan, prediction.summary, out)
    status = prediction.summary["status"]
    if status != "ok":
        print(f"trainbed: the prediction is marked {status}: {prediction.summary['reason']}", file=sys.stderr)
    raise _exit_by(status)


def compare(
    file: File,
    schemes: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Schemes or variants. Differences are from the first.", autocompletion=complete_scheme
        ),
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="How many seeds.")] = 5,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The first seed; the file's.")] = None,
    warmup: Annotated[
        int | None, typer.Option(metavar="N", help="Iterations to leave out; 3, or fewer of a short job.")
    ] = None,
    alone: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The scheme under which each job runs alone.", autocompletion=complete_scheme
        ),
    ] = "dctcp",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder; results/NAME-compare.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    retry_failed: RetryFailed = False,
    clock: ClockOption = None,
    scheme: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this scheme.", autocompletion=complete_scheme)
    ] = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run schemes on the same seeds, and say which differ. The same command again resumes it."""
    from trainbed.progress import progress_display
    from trainbed.studies.batch.running import BatchOptions
    from trainbed.studies.compare.comparing import ComparisonInterrupted, run_comparison
    from trainbed.studies.compare.design import Request
    from trainbed.studies.sweep.grid import parse_grid
    from trainbed.views.compare import show_comparison
    from trainbed.views.sweep import warn_of_problems

    request = Request(parse_grid((), schemes, None, scheme).schemes, repeats, seed, warmup, alone)
    options = BatchOptions(jobs, scheduler, retry_failed)
    try:
        with progress_display() as progress:
            result = run_comparison(file, request, out, options, sets or (), clock, progress)
    except ComparisonInterrupted as stop:
        result = stop.result
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        show_comparison(result)
    warn_of_problems(result)
    raise _exit_by(result.status)


def sweep(
    file: File,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to try, as in jobs.a.bytes=1MB,8MB.")
    ] = None,
    schemes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Schemes to try.", autocompletion=complete_scheme)
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="1-5,9", help="Seeds to try.")] = None,
    warmup: Annotated[
        int | None, typer.Option(metavar="N", help="Iterations to leave out; 3, or fewer of a short job.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder; results/NAME-sweep.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    retry_failed: RetryFailed = False,
    clock: ClockOption = None,
    scheme: SchemeOption = None,
    seed: Seed = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Run a grid of settings, schemes and seeds. The same command again resumes it."""
    from trainbed.progress import progress_display
    from trainbed.studies.batch.running import BatchOptions
    from trainbed.studies.sweep.grid import parse_grid
    from trainbed.studies.sweep.sweeping import SweepInterrupted, run_sweep
    from trainbed.views.sweep import show_sweep, sweep_report, warn_of_problems

    grid, options = parse_grid(vary or (), schemes, seeds, scheme, seed), BatchOptions(jobs, scheduler, retry_failed)
    try:
        with progress_display() as progress:
            result = run_sweep(file, grid, out, options, sets or (), clock, progress, warmup)
    except SweepInterrupted as stop:
        result = stop.result
    if as_json:
        print(json.dumps(sweep_report(result)))
    else:
        show_sweep(result)
    warn_of_problems(result)
    raise _exit_by(result.status)


COMMANDS = (check, run, predict, compare, sweep)
