"""Runs points on this machine."""

import os
from collections.abc import Iterable

from trainbed.core.progress import Progress
from trainbed.model.plan import Clock
from trainbed.studies.batch.admission import Capacity
from trainbed.studies.batch.pool import Pool
from trainbed.studies.batch.process import point_process
from trainbed.testbed.guest.kernel import ensure_kernel
from trainbed.testbed.memory import available_memory
from trainbed.testbed.setup.machine import examine_clock, require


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
