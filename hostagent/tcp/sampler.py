"""Samples the TCP state of a host's connections while the jobs run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trainbed.core.layout import SOCKETS
from trainbed.core.units import MICROSECOND, format_seconds
from trainbed.hostagent.tcp.sockets import PeerSockets
from trainbed.model.demands import sample_times
from trainbed.model.plan import Plan
from trainbed.system.loop import Loop
from trainbed.system.messages import Mailbox, Rows

# Each message wakes the supervisor, and a run that fails loses the samples that are still here.
_SAMPLES_A_MESSAGE = 16
_ROWS_A_MESSAGE = 1000


class _State(NamedTuple):
    bytes_acked: int
    window_bytes: int
    unacked_segments: int
    round_trip_us: int
    retransmits: int


@dataclass(frozen=True)
class StartSampling:
    origin: int
    intervals: dict[str, int]  # by job


@dataclass(frozen=True)
class StopSampling:
    pass


class SocketSampler:
    """A connection has a row whenever it changed or has data in flight, and at the sample before that."""

    def __init__(
        self, plan: Plan, sockets: Sequence[PeerSockets], loop: Loop, supervisor: Mailbox, origin: int
    ) -> None:
        self._plan, self._loop, self._supervisor, self._origin = plan, loop, supervisor, origin
        self._sockets = list(sockets)
        self._set_up_bytes = [item.info().bytes_acked for item in sockets]
        self._latest = self._read()
        self._unwritten = [True] * len(sockets)
        self._rows: list[tuple[object, ...]] = []
        self._elapsed = self._count = 0
        self._running = True

    def start(self, interval: int) -> None:
        times = sample_times(self._plan, interval)

        def tick() -> None:
            if self._running:
                self._sample()
                self._loop.call_at(self._origin + next(due for due in times if due > self._elapsed), tick)

        self._loop.call_at(self._origin + next(times), tick)

    def add(self, item: PeerSockets) -> None:
        """A pair of ranks that connected after the start."""
        self._sockets.append(item)
        self._set_up_bytes.append(item.info().bytes_acked)
        self._latest.append(self._read()[-1])
        self._unwritten.append(True)

    def stop(self) -> None:
        self._running = False
        self._sample()
        self._post()

    def _read(self) -> list[_State]:
        states = []
        for item, set_up_bytes in zip(self._sockets, self._set_up_bytes, strict=True):
            info = item.info()
            acked = info.bytes_acked - set_up_bytes
            window = info.window_segments * info.segment_bytes
            states.append(_State(acked, window, info.unacked_segments, info.round_trip_us, info.retransmits))
        return states

    def _sample(self) -> None:
        elapsed, current = time.monotonic_ns() - self._origin, self._read()
        for index, (before, now) in enumerate(zip(self._latest, current, strict=True)):
            active = now != before or now.unacked_segments > 0
            if active and self._unwritten[index]:
                self._write(self._elapsed, index, before)
            if active:
                self._write(elapsed, index, now)
            self._unwritten[index] = not active
        self._elapsed, self._latest = elapsed, current
        self._count += 1
        if self._count % _SAMPLES_A_MESSAGE == 0:
            self._post()

    def _write(self, elapsed: int, index: int, state: _State) -> None:
        *sizes, round_trip_us, retransmits = state
        job, source, target, *_ = self._sockets[index].connection
        round_trip = format_seconds(round_trip_us * MICROSECOND)
        self._rows.append((format_seconds(elapsed), job, source, target, *sizes, round_trip, retransmits))

    def _post(self) -> None:
        for first in range(0, len(self._rows), _ROWS_A_MESSAGE):
            self._supervisor.post(Rows(SOCKETS, self._rows[first : first + _ROWS_A_MESSAGE]))
        self._rows = []
