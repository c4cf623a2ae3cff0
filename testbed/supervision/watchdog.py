"""Decides when a run hangs. A program that spins stops the virtual clock, and with it every deadline inside."""

import math
import os

from trainbed.core.errors import InputError
from trainbed.model.plan import Plan

VARIABLE = "TRAINBED_WATCHDOG_S"
_SILENCE_S, _SILENCE_A_HOST_S = 180, 3
_REAL_WORK_S = 120  # more, as ranks that really compute do so one after another
_SPIN_S = 60
_WORTH_A_WORD_S = 20
_LONGEST_STEP_S = 2


def chosen_patience_s() -> float | None:
    if not (text := os.environ.get(VARIABLE)):
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"{VARIABLE} is '{text}'. Set it to a number of seconds, such as 600, or unset it.")
    return seconds


def patience_s(plan: Plan) -> float:
    real_work = _REAL_WORK_S if plan.scripts or plan.training_jobs else 0
    return chosen_patience_s() or _SILENCE_S + _SILENCE_A_HOST_S * len(plan.network.hosts) + real_work


def advice(plan: Plan) -> str:
    suspects = [f"the script of job '{job.name}'" for job in plan.scripts]
    suspects += ["the scheme", *(module.file.name for module in plan.modules)]
    return f"Look for an endless loop in {' or '.join(suspects)}, or allow more with {VARIABLE}."


class Watchdog:
    """A run gets long to report progress, but less if a guest's programs do not even enter its kernel."""

    def __init__(self, plan: Plan) -> None:
        self._silence_limit = patience_s(plan)
        is_set = chosen_patience_s() or plan.training_jobs  # whose work can be one long call into torch
        self._spin_limit = self._silence_limit if is_set else _SPIN_S + len(plan.network.hosts)
        self._progress: object = None
        self._kernel_entries: int | None = None
        self._silent_s = self._spinning_s = 0.0

    def observe(self, progress: object, kernel_entries: int | None, step_s: float) -> None:
        step_s = min(step_s, _LONGEST_STEP_S)  # a longer one means that we were suspended, and maybe the run too
        is_silent = progress == self._progress
        is_spinning = is_silent and kernel_entries and kernel_entries == self._kernel_entries
        self._silent_s = self._silent_s + step_s if is_silent else 0
        self._spinning_s = self._spinning_s + step_s if is_spinning else 0
        self._progress, self._kernel_entries = progress, kernel_entries

    @property
    def is_uneasy(self) -> bool:
        return self._silent_s > _WORTH_A_WORD_S

    def verdict(self) -> str | None:
        if self._silent_s > self._silence_limit:
            return f"nothing happened for {self._silence_limit:.0f} s of wall time"
        if self._spinning_s > self._spin_limit:
            return f"a program in the guest spun for {self._spin_limit:.0f} s of wall time, without one system call,"
        return None
