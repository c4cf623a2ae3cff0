"""The program that runs one point: EXPERIMENT RESULT_FOLDER PROGRESS_FILE SCRATCH_FOLDER SCHEME_FOLDER."""

import os
import shutil
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

from trainbed.controller.schemes import BUILT_IN
from trainbed.core.errors import RunError, TrainbedError
from trainbed.core.layout import MANIFEST, SOURCES
from trainbed.core.progress import Progress
from trainbed.core.redaction import Redactor
from trainbed.experiment.config.bundle import Bundle, bundle
from trainbed.experiment.config.loading import Loaded, load
from trainbed.experiment.jobs.common import executable as command
from trainbed.experiment.run.runner import run_and_report
from trainbed.hostagent.probe.accesses import RECORD, Recorder
from trainbed.model.plan import Plan
from trainbed.report.folder.choosing import hand_over
from trainbed.report.folder.format import Summary
from trainbed.report.folder.manifest import remove_result, seal
from trainbed.studies.batch.accesses import Accesses, inputs_of, read_accesses, without_credentials
from trainbed.studies.batch.inputs import INPUTS, write_inputs
from trainbed.studies.batch.isolation import WRITTEN, keep_written, layout_findings, revise_layout
from trainbed.studies.batch.mirror import Layout, Mirror
from trainbed.system.directories import state_directory
from trainbed.system.interrupts import interrupt_on
from trainbed.workloads.script import ScriptJob

STOPPED = 130
_MOST_TRIES = 8


def main(experiment: Path, folder: Path, progress_file: Path, scratch: Path, scheme_folder: Path) -> None:
    def progress(phase: str, done: float | None) -> None:
        if done is not None:
            progress_file.write_text(str(done))

    try:
        interrupt_on(signal.SIGINT, signal.SIGTERM)
        _run_point(experiment, folder, scratch, scheme_folder, progress)
    except KeyboardInterrupt:
        sys.exit(STOPPED)
    except (TrainbedError, OSError) as error:
        sys.exit(str(error))


def _run_point(experiment: Path, folder: Path, scratch: Path, scheme_folder: Path, progress: Progress) -> None:
    began_ns = time.time_ns()
    while_loading, while_running = records = scratch / "loading", scratch / "running" / "accesses"
    loaded = _load_recording(experiment, while_loading)
    plan = loaded.plan
    if plan.scheme.reference not in BUILT_IN:  # ours read no files
        while_running.parent.mkdir()
        os.environ[RECORD] = str(while_running)
    redactor = Redactor(value for job in plan.scripts for value in job.command.credentials)
    mirror = None
    if plan.scripts:
        mirror = _run_in_private_folders(plan, bundle(loaded), folder, scratch / "private", redactor, progress)
    else:
        run_and_report(plan, bundle(loaded), folder, progress=progress)
    accesses = _accesses(plan, [*records, *([_script_record(mirror)] if mirror else [])])
    reads_beside_scheme = _trace_to_scheme_folder(accesses, experiment.parent / SOURCES, scheme_folder)
    inputs = inputs_of(plan, accesses, mirror, [experiment.parent, folder, scratch])
    portable, machine = (without_credentials(part, redactor) for part in inputs)
    beside = str(scheme_folder) if reads_beside_scheme else None
    write_inputs(folder, portable, machine, began_ns, beside, map(redactor, accesses.programs))
    seal(folder, added=[folder / INPUTS, *(folder / WRITTEN).rglob("*")])
    hand_over(folder, [INPUTS, WRITTEN, MANIFEST])


def _load_recording(experiment: Path, record: Path) -> Loaded:
    """A scheme's code runs already. What Trainbed looks at to find a script's command is none of the run's inputs."""
    is_loading = True

    def is_on() -> bool:
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        return is_loading and command.__file__ not in callers

    Recorder(str(record), is_on).watch_files()
    try:
        return load(experiment)
    finally:
        is_loading = False


def _run_in_private_folders(
    plan: Plan, saved: Bundle, folder: Path, root: Path, redactor: Redactor, progress: Progress
) -> Mirror:
    """Again from the start, whenever a try shows that a script saw a checkpoint or missed something."""
    scripts = plan.scripts
    layout = Layout({job.command.folder for job in scripts}, {path for job in scripts for path in job.writable})
    state_directory()  # it may be in /tmp, and must be there when that is mirrored
    for _ in range(_MOST_TRIES):
        mirror = Mirror(root, layout, redactor)
        summary = run_and_report(_within(mirror, plan), saved, folder, progress=progress).summary
        failure = summary["reason"] if summary["status"] == "failed" else None
        accesses = _accesses(plan, [_script_record(mirror)])
        if not revise_layout(mirror, accesses, failure, _was_stopped(plan, summary)):
            keep_written(mirror, folder, redactor)
            return mirror
        remove_result(folder)
        shutil.rmtree(root)
    raise RunError(
        f"after {_MOST_TRIES} tries, a script still finds files of earlier runs in its `folder` or `writable`. "
        "Move those elsewhere, and add --retry-failed."
    )


def _accesses(plan: Plan, records: list[Path]) -> Accesses:
    accesses = read_accesses(records)
    commands = (job.command for job in plan.scripts)
    accesses.programs |= {Path(started.words[0]).name for started in commands if not started.is_python}
    return accesses


def _was_stopped(plan: Plan, summary: Summary) -> bool:
    """Whether `iterations` or `duration` may have kept a script from its end."""
    return any(job.iterations or not summary["jobs"][job.name].get("ended") for job in plan.scripts)


def _within(mirror: Mirror, plan: Plan) -> Plan:
    jobs = tuple(replace(job, private=mirror.private) if isinstance(job, ScriptJob) else job for job in plan.jobs)
    return replace(plan, jobs=jobs, findings=(*plan.findings, *layout_findings(mirror)))


def _script_record(mirror: Mirror) -> Path:
    return mirror.private.stand_in(mirror.private.ACCESSES)


def _trace_to_scheme_folder(accesses: Accesses, sources: Path, scheme_folder: Path) -> bool:
    """What a scheme finds beside its copy is what lies beside its own file. Returns whether it looked there."""
    copies = {path for path in sources.glob("*") if not path.is_symlink()}
    has_looked = False
    for paths in (accesses.read, accesses.checked, accesses.listed):
        beside = {path for path in paths if sources in path.parents and path not in copies}
        if paths is accesses.listed and sources in paths:
            beside.add(sources)
        paths |= {scheme_folder / path.relative_to(sources) for path in beside}
        has_looked = has_looked or bool(beside)
    return has_looked


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
