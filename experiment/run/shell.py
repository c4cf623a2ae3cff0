"""`trainbed shell`: an experiment's network, kept up for as long as the user is at its prompt."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from trainbed.core.errors import InputError, MachineError, RunError
from trainbed.core.findings import notes_among
from trainbed.core.progress import Progress, no_progress
from trainbed.model.plan import Plan
from trainbed.report.folder.choosing import hand_over
from trainbed.system.directories import temporary_directory
from trainbed.testbed.guest.kernel import ensure_kernel
from trainbed.testbed.live.client import client_environment, run_session
from trainbed.testbed.live.protocol import LIVE, Prompt
from trainbed.testbed.live.tunnel import DRAIN_S, open_outer_end
from trainbed.testbed.setup.machine import default_clock, require_machine_for
from trainbed.testbed.setup.module_build import build_modules
from trainbed.testbed.supervision.launcher import Launch, launched
from trainbed.testbed.supervision.module_loading import loaded_into_machine
from trainbed.testbed.workspace import LiveInfo, Outcome, open_workspace
from trainbed.workloads.script import ScriptJob


def run_shell(whole: Plan, file: Path, progress_display: Callable[[], AbstractContextManager[Progress]]) -> int:
    """The plan is for the real clock. Returns the prompt's exit status."""
    if whole.faults:
        raise InputError(f"{file}: a shell has no run whose start `events` could count from. Add --set 'events=[]'.")
    jobs = tuple(job for job in whole.jobs if not isinstance(job, ScriptJob))
    plan = replace(whole, jobs=jobs, duration=None, captures=(), full_size=None)
    outcome = Outcome()
    status = 1
    in_guest = _needs_guest(plan)
    with open_workspace() as own:
        with ExitStack() as stack:
            with progress_display() as progress:
                kernel = ensure_kernel(progress) if in_guest else None
                images = build_modules(plan.modules, kernel, progress)
                if not in_guest:
                    stack.enter_context(loaded_into_machine(plan.modules, images, outcome, progress))
                live = LiveInfo(os.getpid(), f"the shell of {file}", shell=True, in_guest=in_guest)
                network = stack.enter_context(launched(plan, kernel, images, own.scratch, outcome, live))
                is_up = network.follow(progress, until_phase=LIVE)
            if is_up:
                _greet(whole)
                status = _run_prompt(network, in_guest)
        for note in notes_among(outcome.findings):
            print(f"Note: {note}")
        if outcome.failure:
            raise RunError(f"the network went down: {outcome.failure}\nIts logs/ are in {_keep_logs(own.scratch)}.")
    return status


def _keep_logs(results: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="trainbed-shell-", dir=temporary_directory()))
    shutil.copytree(results / "logs", folder / "logs")
    hand_over(folder, ["logs", "."])
    return folder


def _needs_guest(plan: Plan) -> bool:
    try:
        require_machine_for(plan)
    except MachineError as lack:
        if default_clock() != "virtual":
            raise
        require_machine_for(replace(plan, clock="virtual"))
        instead = "So the network runs in the guest instead, in real time and on one slow processor."
        print(f"trainbed: {lack}\n{instead}", file=sys.stderr)
        return True
    return False


def _greet(plan: Plan) -> None:
    network, notes = plan.network, notes_among(plan.findings)
    if plan.captures:
        notes.append("A shell saves no captures. Use `trainbed capture` in another terminal.")
    if plan.scripts:
        notes.append("A shell leaves out jobs of kind command. Run a script by hand, as in 'h0 python train.py'.")
    if plan.training_jobs:
        notes.append("A shell keeps no losses or weights. Started again, a job trains on, over the same batches.")
    for note in notes:
        print(f"Note: {note}")
    print(
        f"{len(network.hosts)} hosts and {len(network.switches)} switches are up, under scheme "
        f"'{plan.scheme.label}'. In real time, a link is no faster than the processor can carry.\n"
        "Try: pingall, iperf, h0 COMMAND, start, wait, queues, help, exit.",
        flush=True,
    )


def _run_prompt(network: Launch, in_guest: bool) -> int:
    workspace = network.workspace
    if in_guest:
        open_outer_end(workspace.socket, workspace.spool, lambda: network.process.poll() is None)
    status = run_session(workspace.socket, Prompt(), client_environment()).status
    workspace.closing.touch()
    network.follow(no_progress)
    if in_guest:
        time.sleep(DRAIN_S)  # for the tunnel to bring other clients their last bytes
    return status
