"""The captures that an experiment asks for, as files of its result folder."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from trainbed.core.findings import warning
from trainbed.model.plan import Plan
from trainbed.system.connection_log import ConnectionLog
from trainbed.system.libc import sleep_until
from trainbed.system.loop import Loop
from trainbed.testbed.capture.ring import FLUSH_TIME, Packet
from trainbed.testbed.capture.tap import Tap
from trainbed.testbed.capture.targets import Target, find_target, ring_size
from trainbed.testbed.capture.writer import Owners, Writer
from trainbed.testbed.network.links import Links
from trainbed.testbed.workspace import Outcome


class Captures:
    def __init__(self, plan: Plan, links: Links, scratch: Path, folder: Path, loop: Loop, outcome: Outcome) -> None:
        """Make it before the switches connect. The files are complete once it is closed."""
        self._log, self._loop, self._outcome = ConnectionLog(scratch), loop, outcome
        self._files = ExitStack()
        self._all: dict[Target, tuple[Tap, Writer]] = {}
        self._held: dict[Target, list[Packet]] = {}
        owners = Owners(plan.network, self._log)
        if plan.captures:
            folder.mkdir(exist_ok=True)
        for name, content in plan.capture_kit.items():
            (folder / name).write_bytes(content)
        for name in plan.captures:
            target = find_target(name, plan.network)
            tap = Tap(plan, links, target, plan.capture_length, ring_size(name, len(plan.captures)))
            file = self._files.enter_context((folder / target.file_name).open("wb"))
            self._all[target] = tap, Writer(file, target, owners, tap.snap_length, plan.capture_limit)
            if not target.is_openflow:
                self._held[target] = []
            loop.on_readable(tap.ring.fileno(), partial(self._save, target))

    def begin(self, epoch_ns: int | None) -> None:
        """Announce time zero. Packets are held in memory until then: a handshake comes before its job is known."""
        if epoch_ns is not None:
            self._log.add_time_zero(epoch_ns)
        while self._held:
            target, packets = self._held.popitem()
            _, writer = self._all[target]
            writer.write(packets)

    def end(self) -> None:
        """Leave out later packets, as the counters do. The OpenFlow channel goes on, for the closing checks."""
        for target, (tap, _) in self._all.items():
            if not target.is_openflow:
                tap.until = tap.until or time.time_ns()
        sleep_until(time.monotonic_ns() + 1)  # on the virtual clock, what follows would share this instant

    def close(self) -> None:
        """What the files lack becomes findings."""
        self.begin(None)
        self.end()
        missed = {target: tap.ring.missed() for target, (tap, _) in self._all.items()}  # before rings fill unread
        if self._all:
            sleep_until(time.monotonic_ns() + FLUSH_TIME)
        for target, (tap, writer) in self._all.items():
            self._loop.forget(tap.ring.fileno())
            self._save(target)
            writer.finish(tap.until or time.time_ns(), missed[target])
            for gap in writer.gaps(missed[target]):
                self._outcome.findings.append(warning("capture-gap", f"captures/{target.file_name} {gap}"))
        self._files.close()

    def _save(self, target: Target) -> None:
        tap, writer = self._all[target]
        if target in self._held:
            self._held[target] += tap.take()
        else:
            writer.write(tap.take())
