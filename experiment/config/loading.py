"""Reads an experiment file, with any changes from the command line."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainbed.core.documents import Document
from trainbed.core.errors import InputError
from trainbed.core.findings import Finding, notes_among
from trainbed.core.progress import Progress, no_progress
from trainbed.experiment.config.key_spelling import read_experiment_text
from trainbed.experiment.config.overrides import apply_assignment, apply_value
from trainbed.experiment.config.planning import make_plan
from trainbed.experiment.config.scaling import with_scale_checked
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.sections.complaints import placed_in, validated
from trainbed.model.plan import Plan
from trainbed.testbed.setup.machine import default_clock


@dataclass(frozen=True)
class Loaded:
    experiment: Experiment  # with `count` and `placement` expanded into plain jobs
    plan: Plan

    @cached_property
    def checked_plan(self) -> Plan:
        return with_scale_checked(self.plan)

    @property
    def findings(self) -> list[Finding]:
        """All that is known before the run."""
        return list(self.checked_plan.findings)

    @property
    def notes(self) -> list[str]:
        return notes_among(self.findings)


def load(
    file: Path,
    *,
    scheme: str | None = None,
    seed: int | None = None,
    clock: str | None = None,
    sets: Sequence[str] = (),
    progress: Progress = no_progress,
) -> Loaded:
    return interpret(read_document(file, scheme, seed, clock, sets), progress)


def read_document(file: Path, scheme: str | None, seed: int | None, clock: str | None, sets: Sequence[str]) -> Document:
    document = read_experiment_text(file)
    if not isinstance(document.data, dict):
        raise InputError(f"{file}: it is not an experiment, which has `topology:` and `jobs:`. See `trainbed init`.")
    for assignment in sets:
        apply_assignment(document, assignment)
    for key, value in (("scheme", scheme), ("seed", seed), ("clock", clock)):
        if value is not None:
            apply_value(document, key, str(value), f"--{key} {value}")
    return document


def interpret(document: Document, progress: Progress = no_progress) -> Loaded:
    experiment = validated(Experiment, document)
    experiment.clock = experiment.clock or default_clock()
    with placed_in(document), redirect_stdout(sys.stderr):  # what a user's scheme prints must not spoil --json
        return Loaded(*make_plan(experiment, document, experiment.clock, progress))
