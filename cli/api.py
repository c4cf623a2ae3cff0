"""The Python equivalents of the commands."""

from collections.abc import Mapping
from pathlib import Path

from trainbed.experiment.folder import default_folder
from trainbed.experiment.loading import load
from trainbed.experiment.runner import Result, run_experiment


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
    sets = [f"{key}={'' if value is None else value}" for key, value in (settings or {}).items()]
    loaded = load(Path(file), scheme=scheme, seed=seed, clock=clock, sets=sets)
    return run_experiment(loaded, Path(out) if out else default_folder(Path(file)), overwrite)
