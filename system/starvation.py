"""Notices when the real clock outruns the processor. Links then look slower than they are, with nothing to show it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.units import MILLISECOND, SECOND
from trainbed.system.loop import Loop

_PROBE_INTERVAL = 20 * MILLISECOND
_PROBES_A_WINDOW = 5
# A shaper makes up for timers that are less late than its burst.
_LATE = 2 * MILLISECOND
_SATURATED = 0.85
_TOLERATED_SHARE = 0.1


@dataclass(frozen=True)
class Window:
    busiest_core: float  # the share of the time that it was busy or taken by a hypervisor
    moved: int  # bytes that hosts sent


def starvation(windows: list[Window], lateness: list[int]) -> str | None:
    """Judged by the share of the traffic, since a job may compute for long and starve only while it sends."""
    moved = sum(window.moved for window in windows)
    starved = sum(window.moved for window in windows if window.busiest_core >= _SATURATED)
    late = sum(delay > _LATE for delay in lateness)
    remedy = "Lower the rates, free the machine, or use the virtual clock"
    if starved > _TOLERATED_SHARE * moved:
        return f"the run was short of CPU: {starved / moved:.0%} of its traffic moved while a core was full. {remedy}"
    if late > _TOLERATED_SHARE * len(lateness):
        return f"the run was short of CPU: {late / len(lateness):.0%} of timers fired over 2 ms late. {remedy}"
    if not windows:
        return "the run was too short (under 0.1 s) to tell whether it had enough CPU"
    return None


class CpuWatch:
    def __init__(self, loop: Loop, origin: int, bytes_sent: Callable[[], int]) -> None:
        self._loop, self._bytes_sent = loop, bytes_sent
        self._windows: list[Window] = []
        self._lateness: list[int] = []
        self._due, self._running = origin, True
        self._before: tuple[int, dict[str, int], int] | None = None
        loop.call_at(origin, self._probe)

    def stop(self) -> str | None:
        self._running = False
        return self.doubt()

    def doubt(self) -> str | None:
        """Why the run so far cannot be trusted, if it cannot."""
        return starvation(self._windows, self._lateness)

    def _probe(self) -> None:
        if not self._running:
            return
        now = time.monotonic_ns()
        if len(self._lateness) % _PROBES_A_WINDOW == 0:
            idle, sent = _idle_time(), self._bytes_sent()
            if self._before:
                then, idle_then, sent_then = self._before
                least_idle = min(idle[core] - idle_then[core] for core in idle)
                self._windows.append(Window(1 - least_idle / (now - then), sent - sent_then))
            self._before = now, idle, sent
        self._lateness.append(now - self._due)
        self._due = now + _PROBE_INTERVAL
        self._loop.call_at(self._due, self._probe)


def _idle_time() -> dict[str, int]:
    """Of each core that the run may use. Idle time is measured; busy time is only sampled at ticks."""
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    tick = SECOND // os.sysconf("SC_CLK_TCK")
    times = {}
    for line in Path("/proc/stat").read_text().splitlines():
        core, *ticks = line.split()
        if core in ours:
            _user, _nice, _system, idle, io_wait, *_ = map(int, ticks)
            times[core] = (idle + io_wait) * tick
    return times
