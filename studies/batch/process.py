"""A point in a process of its own, so that neither its crash nor its scheme's code reaches the batch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.layout import EXPERIMENT, SOURCES
from trainbed.core.secret_references import HANDED_OVER
from trainbed.experiment.config.bundle import write_files
from trainbed.studies.batch import child
from trainbed.studies.batch.inputs import INPUTS
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.records import is_finished, is_measured, record_ending
from trainbed.system.commands import describe_exit, tethered
from trainbed.system.python_variables import start_variables

_GRACE_S = 10


@dataclass(frozen=True)
class PointProcess:
    point: Point
    folder: Path
    process: "subprocess.Popen[bytes]"
    errors: Path
    progress: Path

    def poll(self) -> bool:
        code = self.process.poll()
        if code is None:
            return False
        if not is_finished(self.folder) or _is_unconfirmed(self.folder):
            ending = f"its process {describe_exit(code)}"
            if code < 0 or code == child.STOPPED:
                record_ending(self.folder, self.point, "interrupted", ending if code < 0 else "stopped from outside")
            else:
                said = self.errors.read_text(errors="replace").strip()[-2000:]
                record_ending(self.folder, self.point, "failed", said or ending)
        return True

    def share_done(self) -> float:
        try:
            return float(self.progress.read_text())
        except (OSError, ValueError):
            return 0


@contextmanager
def point_process(point: Point, folder: Path, scratch: Path) -> Iterator[PointProcess]:
    """The process dies with the thread that enters this block, and its guest with it."""
    place = _place_for_links(scratch)
    with tempfile.TemporaryDirectory(prefix="trainbed-", dir=place, ignore_cleanup_errors=True) as own:
        inputs, errors, progress, work = (Path(own, name) for name in ("inputs", "errors", "progress", "work"))
        inputs.mkdir()
        work.mkdir()
        write_files(inputs, dict(point.files))
        if point.scheme_folder:
            _link_neighbours(Path(point.scheme_folder), inputs / SOURCES)
        paths = map(str, (inputs / EXPERIMENT, folder.resolve(), progress, work, point.scheme_folder or inputs))
        command = [sys.executable, "-P", "-m", child.__name__, *paths]
        credentials = {HANDED_OVER + name: value for name, value in point.credentials}
        environment = os.environ | start_variables() | credentials
        with (
            open(errors, "wb") as log,
            tethered(command, env=environment, stdout=subprocess.DEVNULL, stderr=log) as run,
        ):
            try:
                yield PointProcess(point, folder, run, errors, progress)
            finally:
                run.terminate()  # first gently, so that it saves its summary and removes its state
                with suppress(subprocess.TimeoutExpired):
                    run.wait(_GRACE_S)
                if _is_unconfirmed(folder):
                    record_ending(folder, point, "interrupted", "stopped before its inputs were recorded")


def _place_for_links(scratch: Path) -> Path:
    """A point works among symbolic links, which VirtualBox's shared folders and Windows' file systems refuse."""
    with tempfile.TemporaryDirectory(dir=scratch) as trial:
        try:
            Path(trial, "link").symlink_to("nowhere")
        except OSError:
            return Path("/var/tmp")  # not /tmp, which may be too small for a script's checkpoints
    return scratch.resolve()


def _is_unconfirmed(folder: Path) -> bool:
    """Until its inputs are recorded, a run may yet turn out to have resumed from a checkpoint."""
    return is_measured(folder) and not (folder / INPUTS).exists()


def _link_neighbours(scheme_folder: Path, sources: Path) -> None:
    """A scheme runs from a copy, and must still find its modules and data beside it."""
    for path in scheme_folder.glob("*"):
        if not (sources / path.name).exists() and path.name != "__pycache__":
            (sources / path.name).symlink_to(path)
