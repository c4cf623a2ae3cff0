"""Runs points on the workers of a Dask scheduler."""

import logging
import math
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client, Future, KilledWorker
from distributed.comm import resolve_address

from trainbed.core.errors import MachineError, RunError
from trainbed.model.plan import Clock
from trainbed.report.folder.manifest import move_result
from trainbed.studies.batch.admission import Capacity
from trainbed.studies.batch.archive import unpack
from trainbed.studies.batch.dask_worker import StoppedOnWorker, check_worker, run_point
from trainbed.studies.batch.identity import trainbed_identity
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.pool import Pool
from trainbed.studies.batch.records import record_ending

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
