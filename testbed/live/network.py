"""A live network as its clients use it, and the starting and stopping of its server."""

import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from trainbed.controller.rules import BASE_COOKIE, FORWARD
from trainbed.core.findings import Finding, untrustworthy
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.system.children import Processes
from trainbed.system.commands import run_command
from trainbed.system.connection_log import ConnectionLog
from trainbed.system.messages import Mailbox, Mailboxes, Signal
from trainbed.testbed.capture.ring import FLUSH_TIME
from trainbed.testbed.capture.tap import Tap
from trainbed.testbed.capture.targets import LARGEST_RING, find_target
from trainbed.testbed.capture.writer import Owners, Writer
from trainbed.testbed.exchange import Exchange
from trainbed.testbed.live.entering import run_on_node, split_node
from trainbed.testbed.live.protocol import Command, Prompt, Request, Stream
from trainbed.testbed.live.server import serve_clients
from trainbed.testbed.live.tunnel import DRAIN_S, serve_inner_end
from trainbed.testbed.network.links import Links
from trainbed.testbed.workspace import Workspace

_TOLERATED_SHARE = 0.01
_SET_UP_BYTES = 20_000  # of a rank, which it sends before its connections have their rules


@dataclass
class LiveNetwork:
    plan: Plan
    net: Any  # Mininet's
    links: Links
    workspace: Workspace
    rank_mail: Mailboxes
    origin: int = 0

    @contextmanager
    def open(self, processes: Processes, exchange: Exchange, in_guest: bool) -> Iterator[None]:
        """Sessions end with the block."""
        inbox = Mailbox()
        path = self.workspace.scratch / "socket" if in_guest else self.workspace.socket
        server = partial(serve_clients, path, inbox, exchange.mail.supervisor, self._handle)
        processes.fork("the server for other terminals", "live-server", "live.log", server)
        exchange.await_ready(1)
        if in_guest:
            tunnel = partial(serve_inner_end, path, self.workspace.spool)
            processes.fork("the tunnel into the guest", "tunnel", "live.log", tunnel)
        yield
        exchange.ask([inbox], Signal.FINISH)
        if in_guest:
            exchange.loop.run_for(round(DRAIN_S * SECOND))

    def findings(self) -> Iterator[Finding]:
        """A job's packets follow the rules of their connection, and all others the base routes."""
        if self.workspace.read_commands():
            foreign, total = self._forwarded(f",cookie={BASE_COOKIE}/-1"), self._forwarded("")
            if foreign > max(_TOLERATED_SHARE * total, _SET_UP_BYTES * len(self.rank_mail.ranks)):
                problem = f"{foreign / total:.0%} of the switches' traffic belonged to no job, but to `trainbed exec`"
                yield untrustworthy("foreign-traffic", problem)

    def _forwarded(self, condition: str) -> int:
        total = 0
        for switch in self.plan.network.switches:
            aggregate = run_command(["ovs-ofctl", "dump-aggregate", switch, f"table={FORWARD}{condition}"])
            total += sum(map(int, re.findall(r"byte_count=(\d+)", aggregate)))
        return total

    def _handle(self, request: Request) -> None:
        match request.purpose:
            case Command(words):
                node, command = split_node(words, self.plan.network)
                self.workspace.add_command(shlex.join(words))
                run_on_node(request, node, command, self.plan.network, self.links, self.workspace.scratch)
            case Stream() as wanted:
                self._stream(wanted)
            case Prompt():
                from trainbed.testbed.live.prompt import run_prompt  # rich stays out of runs

                run_prompt(request, self.plan, self.net, self.links, self.rank_mail, self.origin)

    def _stream(self, wanted: Stream) -> None:
        """As pcapng on standard output, until a signal or the end of its duration, or until the reader has gone."""
        target = find_target(wanted.target, self.plan.network)
        stop, alarm = os.pipe()
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, lambda *_: os.write(alarm, b"."))
        if wanted.duration is not None:
            signal.setitimer(signal.ITIMER_REAL, max(wanted.duration / SECOND, 1e-3))
        tap = Tap(self.plan, self.links, target, wanted.length or self.plan.capture_length, LARGEST_RING)
        owners = Owners(self.plan.network, ConnectionLog(self.workspace.scratch))
        with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
            writer = Writer(output, target, owners, tap.snap_length, wanted.limit)
            try:
                while stop not in wait([tap.ring.fileno(), stop]):
                    writer.write(tap.take())
                tap.until = time.time_ns()
                time.sleep(FLUSH_TIME / SECOND)
                writer.write(tap.take())
            finally:
                missed = tap.ring.missed()
                for gap in writer.gaps(missed):
                    print(f"trainbed: the capture of {target.name} {gap}", file=sys.stderr)
            writer.finish(tap.until, missed)
