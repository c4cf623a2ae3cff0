"""Reads an experiment file, with any changes from the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from trainbed.controller.schemes import split_reference
from trainbed.core.documents import Document, parse_yaml, read_text
from trainbed.core.errors import InputError, SettingError
from trainbed.experiment.complaints import explain_validation
from trainbed.experiment.overrides import apply_assignment, apply_value
from trainbed.experiment.planning import make_plan
from trainbed.experiment.schema import Experiment
from trainbed.model.plan import Plan
from trainbed.testbed.machine import default_clock


@dataclass(frozen=True)
class Loaded:
    experiment: Experiment
    plan: Plan
    notes: list[str]


def load(
    file: Path,
    *,
    scheme: str | None = None,
    seed: int | None = None,
    clock: str | None = None,
    sets: Sequence[str] = (),
) -> Loaded:
    document = parse_yaml(read_text(file), str(file))
    if not isinstance(document.data, dict):
        raise InputError(f"{file}: it is not an experiment, which has `topology:` and `jobs:`. See examples/.")
    for assignment in sets:
        apply_assignment(document, assignment)
    for key, value in (("scheme", scheme), ("seed", seed), ("clock", clock)):
        if value is not None:
            apply_value(document, key, str(value), f"--{key} {value}")
    # A scheme file named on the command line is looked for where the command was typed, and then beside the file.
    typed = document.places.get(("scheme",), "").startswith("--")
    return interpret(document, [Path(), file.parent] if typed else [file.parent])


def interpret(document: Document, folders: Sequence[Path]) -> Loaded:
    try:
        experiment = Experiment.model_validate(document.data)
    except ValidationError as error:
        raise InputError(explain_validation(error, document)) from None
    if parts := split_reference(experiment.scheme):
        candidates = [(folder / parts[0]).absolute() for folder in folders]
        experiment.scheme = f"{next((path for path in candidates if path.exists()), candidates[-1])}:{parts[1]}"
    else:
        experiment.scheme = experiment.scheme.lower()
    experiment.clock = experiment.clock or default_clock()
    try:
        return Loaded(experiment, *make_plan(experiment, experiment.clock))
    except SettingError as error:
        raise InputError(document.describe(error.path, error.message)) from None
