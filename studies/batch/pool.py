"""Where a batch's points run, and which of those that wait may start now."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainbed.core.progress import Progress
from trainbed.model.plan import Clock
from trainbed.studies.batch.point import Point
from trainbed.studies.batch.process import point_process
from trainbed.testbed.guest.kernel import ensure_kernel
from trainbed.testbed.memory import available_memory
from trainbed.testbed.setup.machine import examine_clock, require

POLL_S = 0.1


@dataclass(frozen=True)
class Capacity:
    slots: float
    memory: float


def admit(waiting: Iterable[Point], running: Sequence[Point], capacity: Capacity) -> list[Point]:
    """In order, passing over what does not fit. A point that can never fit gets its try alone."""
    busy, memory = list(running), sum(point.memory for point in running)
    for point in waiting:
        # On the real clock any other load would show in the measurement, so such a point is always alone.
        if busy and (len(busy) >= capacity.slots or busy[0].clock == "real"):
            break
        if not busy or (point.clock != "real" and memory + point.memory <= capacity.memory):
            busy.append(point)
            memory += point.memory
    return busy[len(running) :]


class Attempt(Protocol):
    def poll(self) -> bool:
        """True once it is over, and its result folder has a summary."""

    def share_done(self) -> float: ...


@dataclass(frozen=True)
class Pool:
    capacity: Capacity
    # Takes the point, its result folder, and a folder for temporary files. Leaving the block stops the attempt.
    start: Callable[[Point, Path, Path], AbstractContextManager[Attempt]]
    has_workers: Callable[[], bool] = lambda: True


def local_pool(clocks: set[Clock], jobs: int | None, progress: Progress) -> Pool:
    require_clocks(clocks)
    if "virtual" in clocks:
        ensure_kernel(progress)
    return Pool(Capacity(jobs or len(os.sched_getaffinity(0)), 0.9 * available_memory()), point_process)


def require_clocks(clocks: Iterable[Clock]) -> None:
    """Refuse a machine on which every point would fail. What only some points need is left to their runs."""
    for clock in sorted(clocks):
        findings = [finding for finding in examine_clock(clock) if not finding.what.startswith("module tcp_")]
        require(findings, f"run the {clock} clock")
