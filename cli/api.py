"""The Python equivalents of the commands."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from trainbed.core.errors import InputError
from trainbed.experiment.config.bundle import bundle
from trainbed.experiment.config.loading import load
from trainbed.experiment.predict.prediction import Prediction, predict_plan
from trainbed.experiment.run.runner import Result, run_and_report
from trainbed.report.folder.choosing import check_prediction_folder, chosen_folder
from trainbed.studies.batch.running import BatchOptions
from trainbed.studies.compare.comparing import run_comparison
from trainbed.studies.compare.design import Request
from trainbed.studies.compare.result import Comparison
from trainbed.studies.sweep.grid import Grid, parse_schemes, parse_seeds, split_values
from trainbed.studies.sweep.result import SweepResult
from trainbed.studies.sweep.sweeping import run_sweep


def run(
    file: str | Path,
    *,
    out: str | Path | None = None,
    clock: str | None = None,
    scheme: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> Result:
    """Run an experiment file, as `trainbed run` does. `settings` takes what `--set` does: {"jobs.a.bytes": "8MB"}.

    Bad input raises InputError, and an unfit machine MachineError. A run that fails returns, with its `status`.
    """
    loaded = load(Path(file), scheme=scheme, seed=seed, clock=clock, sets=_assignments(settings))
    with chosen_folder(Path(out) if out else None, Path(file)) as folder:
        return run_and_report(loaded.plan, bundle(loaded), folder, overwrite)


def predict(
    file: str | Path,
    *,
    out: str | Path | None = None,
    scheme: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> Prediction:
    """Predict a run with the flow-level model, as `trainbed predict` does.

    Bad input raises InputError. A prediction that fails returns, with its `status`.
    """
    if out:
        check_prediction_folder(Path(out), overwrite)
    loaded = load(Path(file), scheme=scheme, seed=seed, sets=_assignments(settings))
    prediction = predict_plan(loaded.plan)
    if out:
        prediction.save(Path(out), overwrite)
    return prediction


def compare(
    file: str | Path,
    schemes: Iterable[str],
    *,
    repeats: int = 5,
    seed: int | None = None,
    warmup: int | None = None,
    alone: str = "dctcp",
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    clock: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> Comparison:
    """Run or resume schemes on the same seeds, as `trainbed compare` does.

    Bad input raises InputError, and an unfit machine MachineError. Runs that fail are in the result, and in no mean.
    """
    request = Request(_names(schemes), repeats, seed, warmup, alone)
    options = BatchOptions(jobs, scheduler, retry_failed)
    return run_comparison(Path(file), request, Path(out) if out else None, options, _assignments(settings), clock)


def sweep(
    file: str | Path,
    *,
    vary: Mapping[str, Iterable[object]] | None = None,
    schemes: Iterable[str] = (),
    seeds: Iterable[int] | str = (),
    warmup: int | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    clock: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> SweepResult:
    """Run or resume a grid, as `trainbed sweep` does. `vary` is like {"jobs.a.bytes": ["1MB", "8MB"]}.

    Bad input raises InputError, and an unfit machine MachineError. Points that fail are in the result, labelled.
    """
    grid = Grid(
        {key: _values(key, values) for key, values in (vary or {}).items()},
        _names(schemes),
        parse_seeds(seeds) if isinstance(seeds, str) else [int(seed) for seed in seeds],
    )
    options = BatchOptions(jobs, scheduler, retry_failed)
    folder = Path(out) if out else None
    return run_sweep(Path(file), grid, folder, options, _assignments(settings), clock, warmup=warmup)


def _names(schemes: Iterable[str]) -> list[str]:
    return parse_schemes(schemes) if isinstance(schemes, str) else list(schemes)


def _assignments(settings: Mapping[str, object] | None) -> list[str]:
    return [f"{key}={_as_text(value)}" for key, value in (settings or {}).items()]


def _values(key: str, values: object) -> list[str]:
    if isinstance(values, str):
        return split_values(values)
    if not isinstance(values, Iterable):
        raise InputError(f"vary['{key}'] is a single value. Give a list of them.")
    return [_as_text(value) for value in values]


def _as_text(value: object) -> str:
    """As YAML, of which JSON is a part."""
    if value is None or isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
