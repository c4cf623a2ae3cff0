"""One run, from its plan to its result folder."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainbed.core.errors import Interrupted, MachineError, RunError, TrainbedError
from trainbed.core.layout import SUMMARY
from trainbed.core.progress import Progress, no_progress
from trainbed.experiment.config.bundle import Bundle
from trainbed.experiment.config.scaling import with_scale_checked
from trainbed.experiment.run.result_folder import create_folder, save_predicted_steps
from trainbed.experiment.run.summary import summarise, summarise_so_far
from trainbed.model.plan import Plan
from trainbed.report.folder.choosing import check_folder, hand_over
from trainbed.report.folder.format import Summary
from trainbed.report.folder.manifest import seal
from trainbed.report.folder.summary_file import SummaryFile
from trainbed.report.writing import page_in, try_run_report
from trainbed.system.directories import state_directory
from trainbed.system.drafts import unwritable
from trainbed.system.interrupts import signals_held
from trainbed.system.shortages import full_disk
from trainbed.system.whole_writes import locked
from trainbed.testbed.guest.kernel import ensure_kernel
from trainbed.testbed.setup.machine import require_machine_for
from trainbed.testbed.setup.module_build import build_modules
from trainbed.testbed.supervision.launcher import launch
from trainbed.testbed.supervision.module_loading import loaded_into_machine
from trainbed.testbed.workspace import Outcome

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary

    @property
    def page(self) -> Path | None:
        """Its report.html, if it has one."""
        return page_in(self.folder)

    def frame(self, table: str = "iterations") -> "DataFrame":
        """The iteration times, or one of the folder's tables, such as "steps" or "queues"."""
        from trainbed.report.frames import run_frame

        return run_frame(self.folder, self.summary, table)


def run_and_report(
    plan: Plan, bundle: Bundle, folder: Path, overwrite: bool = False, progress: Progress = no_progress
) -> Result:
    plan = with_scale_checked(plan)
    try:
        result = run_plan(plan, bundle, folder, overwrite, progress)
    except Interrupted as stop:
        _report(plan, stop.result, progress)
        raise
    _report(plan, result, progress)
    return result


def _report(plan: Plan, result: Result, progress: Progress) -> None:
    try:
        progress("Writing the report", None)
        with suppress(Exception):  # no prediction is worth a measurement, and the page says that it has none
            save_predicted_steps(plan, result.summary, result.folder)
        try_run_report(result.folder, result.summary)
    except KeyboardInterrupt:
        raise Interrupted(result) from None


def run_plan(
    plan: Plan, bundle: Bundle, folder: Path, overwrite: bool = False, progress: Progress = no_progress
) -> Result:
    """A run that fails still returns: its summary says why."""
    plan = with_scale_checked(plan)
    check_folder(folder, overwrite)
    require_machine_for(plan)
    kernel = ensure_kernel(progress) if plan.clock == "virtual" else None
    images = build_modules(plan.modules, kernel, progress)
    problem = full_disk(state_directory())
    if problem:  # known now, it need not cost an earlier result
        raise MachineError(f"{problem}.")
    outcome = Outcome()
    file = SummaryFile(folder / SUMMARY)
    interruption = None
    has_begun = False

    def follow(phase: str, done: float | None) -> None:
        progress(phase, done)
        file.refresh(lambda: summarise_so_far(folder, plan, time.monotonic() - began))

    with ExitStack() as claim, ExitStack() as modules:
        if kernel is None:
            modules.enter_context(loaded_into_machine(plan.modules, images, outcome, progress))
        began = time.monotonic()
        try:
            with signals_held():
                _start_folder(folder, plan, bundle, overwrite, claim)
                has_begun = True
            with _failing_into(outcome, folder), modules:
                launch(plan, kernel, images, folder.resolve(), outcome, follow)
        except KeyboardInterrupt as stop:
            if not has_begun:
                raise
            interruption = f"stopped by {stop}" if stop.args else "stopped by Ctrl-C"
        result = None
        try:
            with signals_held():
                summary = summarise(folder, plan, outcome, time.monotonic() - began, interruption)
                result = Result(folder, file.write(summary))
                seal(folder)
        except OSError as error:
            raise RunError(f"cannot write {folder / SUMMARY}: {error.strerror}.") from None
        except KeyboardInterrupt as stop:  # too late to spoil the measurement
            raise Interrupted(result) if result else stop from None
    if interruption:
        raise Interrupted(result)
    return result


def _start_folder(folder: Path, plan: Plan, bundle: Bundle, overwrite: bool, claim: ExitStack) -> None:
    try:
        claim.enter_context(locked(folder))
    except OSError as error:
        raise unwritable(folder, error) from None
    create_folder(folder, plan, bundle, overwrite)
    claim.callback(hand_over, folder)


@contextmanager
def _failing_into(outcome: Outcome, folder: Path) -> Iterator[None]:
    try:
        yield
    except TrainbedError as error:
        outcome.failure = str(error)
    except OSError as error:
        outcome.failure = full_disk(folder, state_directory()) or str(error)
