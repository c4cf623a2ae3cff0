"""Runs points on the workers of a Dask scheduler. Results come back as zip files, so no disk need be shared."""

import io
import logging
import math
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from distributed import Client, Future, KilledWorker, get_worker
from distributed.comm import resolve_address

from trainbed.core.errors import MachineError, RunError
from trainbed.model.plan import Clock
from trainbed.report.folder.manifest import move_result
from trainbed.studies.batch.inputs import mark_as_from_worker
from trainbed.studies.batch.point import Point, trainbed_identity
from trainbed.studies.batch.pool import POLL_S, Capacity, Pool, require_clocks
from trainbed.studies.batch.process import point_process
from trainbed.studies.batch.records import is_finished, record_ending

_CONNECT_S = 10
_RETRIES = 2
_LOST = "lost the Dask scheduler. Finished points are kept: run the command again to go on."


@contextmanager
def dask_pool(address: str, clocks: set[Clock], jobs: int | None) -> Iterator[Pool]:
    try:
        resolve_address(address)  # a client that is given a malformed one hangs, and then prints a traceback
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise MachineError(
            f"cannot reach a Dask scheduler at '{address}': {error}. Give the address that `dask scheduler` printed, "
            "as in tcp://node1:8786."
        ) from None
    log = logging.getLogger("distributed.client")
    was_disabled, log.disabled = log.disabled, True  # it reports a lost scheduler with pages of traceback
    try:
        _check_workers(client, clocks)
        # Dask itself holds each worker to one point a thread.
        yield Pool(Capacity(jobs or math.inf, math.inf), partial(_submitted, client), partial(_has_workers, client))
    finally:
        client.close()
        log.disabled = was_disabled


def _check_workers(client: Client, clocks: set[Clock]) -> None:
    for worker, error in client.run(check_worker, trainbed_identity(), clocks, on_error="return").items():
        if isinstance(error, MachineError):
            raise MachineError(f"Dask worker {worker}: {error}")
        if isinstance(error, Exception) and not isinstance(error, OSError):  # one that has just left is no matter
            raise MachineError(f"Dask worker {worker} cannot run Trainbed: {error!r}. Install the same version there.")


def _has_workers(client: Client) -> bool:
    try:
        return bool(client.nthreads())
    except Exception:  # Dask has no class of its own for a closed client
        raise RunError(_LOST) from None


@dataclass(frozen=True)
class _Submitted:
    point: Point
    folder: Path
    draft: Path
    future: Future

    def poll(self) -> bool:
        if not self.future.done():
            return False
        try:
            packed = self.future.result()
        except MachineError:
            raise
        except CancelledError:
            raise RunError(_LOST) from None
        except StoppedOnWorker as error:
            record_ending(self.folder, self.point, "interrupted", str(error))
        except KilledWorker:
            record_ending(self.folder, self.point, "failed", "every Dask worker that tried it died. Is memory short?")
        except ImportError as error:
            raise MachineError(f"Dask cannot load Trainbed: {error}. Install it for scheduler and workers.") from None
        except Exception as error:
            if self.future.status != "error":
                raise RunError(_LOST) from None
            record_ending(self.folder, self.point, "failed", f"on Dask: {error!r}")
        else:
            unpack(packed, self.draft)
            move_result(self.draft, self.folder)  # whole or not at all, since its summary says that it is finished
        return True

    def share_done(self) -> float:
        return 0


@contextmanager
def _submitted(client: Client, point: Point, folder: Path, scratch: Path) -> Iterator[_Submitted]:
    if client.status != "running":
        raise RunError(_LOST)
    # A new key, or Dask would hand back the answer to an earlier try.
    key = f"trainbed-{uuid.uuid4().hex}"
    future = client.submit(run_point, point, trainbed_identity(), key=key, retries=_RETRIES)
    try:
        yield _Submitted(point, folder, scratch / point.name, future)
    finally:
        with suppress(OSError):
            future.release()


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


def pack(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.is_symlink():
                archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Only plain files and folders are made, and only inside `folder`: zipfile restores no links or modes."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            for path in map(PurePosixPath, archive.namelist()):
                if path.is_absolute() or ".." in path.parts:
                    raise RunError(f"the results that came back name a file outside their folder: {str(path)!r}")
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise RunError(f"the results that came back are damaged: {error}") from None
