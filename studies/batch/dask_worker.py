"""What runs on a Dask worker."""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from distributed import get_worker

from trainbed.core.errors import MachineError, RunError
from trainbed.model.plan import Clock
from trainbed.studies.batch.archive import pack
from trainbed.studies.batch.identity import trainbed_identity
from trainbed.studies.batch.inputs import mark_as_from_worker
from trainbed.studies.batch.local import require_clocks
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.pool import POLL_S
from trainbed.studies.batch.process import point_process
from trainbed.studies.batch.records import is_finished


class StoppedOnWorker(RunError):
    """Raised, not recorded, so that Dask tries the point again."""


def check_worker(identity: str, clocks: Iterable[Clock]) -> None:
    if identity != trainbed_identity():
        raise MachineError(
            f"it has Trainbed {trainbed_identity()}, and this is {identity}. Install the same, and restart the worker."
        )
    require_clocks(clocks)


def run_point(point: Point, identity: str) -> bytes:
    """The point's result folder, packed."""
    worker = get_worker()
    try:
        check_worker(identity, [point.clock])  # again, as workers may join at any time
    except MachineError as error:
        raise MachineError(f"Dask worker {worker.address}: {error}") from None
    # Dask clears this folder when it finds that its worker was killed.
    with tempfile.TemporaryDirectory(prefix="trainbed-", dir=worker.local_directory) as scratch:
        folder = Path(scratch, "results")
        with point_process(point, folder, Path(scratch)) as attempt:
            while _still_wanted() and not attempt.poll():
                time.sleep(POLL_S)
        if not is_finished(folder):
            raise StoppedOnWorker(f"stopped on Dask worker {worker.address}")
        mark_as_from_worker(folder)
        return pack(folder)


def _still_wanted() -> bool:
    """Dask never stops a running task. It only marks it, once the client has cancelled it or gone."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled" and worker.status.name not in ("closing", "closed")
