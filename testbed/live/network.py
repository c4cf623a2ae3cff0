"""A live network as its visitors use it, and the opening and closing of its door."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from trainbed.controller.rules import BASE_COOKIE, FORWARD
from trainbed.core.findings import Finding, untrustworthy
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.system.commands import run_command
from trainbed.system.mailbox import Mailbox
from trainbed.system.messages import Mailboxes, Signal
from trainbed.testbed.capture.tap import stream
from trainbed.testbed.capture.targets import find_target
from trainbed.testbed.exchange import Exchange
from trainbed.testbed.live.entering import run_on_node, split_node
from trainbed.testbed.live.protocol import Command, Prompt, Stream, Visit
from trainbed.testbed.live.server import Door
from trainbed.testbed.live.tunnel import POLL_S, serve_inner_end
from trainbed.testbed.network.links import Links
from trainbed.testbed.processes import Crew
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
    def open(self, crew: Crew, exchange: Exchange, in_guest: bool) -> Iterator[None]:
        """Visits end with the block."""
        inbox, path = Mailbox(), self.workspace.scratch / "door" if in_guest else self.workspace.door

        def serve() -> None:
            Door(path, inbox, exchange.mail.supervisor, self._admit).serve()

        crew.fork("the door for other terminals", "door", "door.log", serve)
        exchange.await_ready(1)
        if in_guest:
            crew.fork(
                "the tunnel into the guest", "tunnel", "door.log", partial(serve_inner_end, path, self.workspace.spool)
            )
        yield
        exchange.ask([inbox], Signal.FINISH)
        exchange.loop.run_for(round(5 * POLL_S * SECOND) * in_guest)  # for the tunnel to empty

    def findings(self) -> Iterator[Finding]:
        """A job's packets follow the rules of their connection, and all others the base routes."""
        if self.workspace.read_commands():
            foreign, total = self._forwarded(f",cookie={BASE_COOKIE}/-1"), self._forwarded("")
            if foreign > max(_TOLERATED_SHARE * total, _SET_UP_BYTES * len(self.rank_mail.ranks)):
                problem = f"{foreign / total:.0%} of the switches' traffic belonged to no job, but to `trainbed exec`"
                yield untrustworthy("foreign-traffic", problem)

    def _forwarded(self, condition: str) -> int:
        commands = (
            ["ovs-ofctl", "dump-aggregate", s, f"table={FORWARD}{condition}"] for s in self.plan.network.switches
        )
        return sum(
            int(count) for command in commands for count in re.findall(r"byte_count=(\d+)", run_command(command))
        )

    def _admit(self, visit: Visit) -> None:
        match visit.purpose:
            case Command(words):
                node, command = split_node(words, self.plan.network)
                self.workspace.add_command(shlex.join(words))
                run_on_node(visit, node, command, self.plan.network, self.links, self.workspace.scratch)
            case Stream() as wanted:
                self._stream(wanted)
            case Prompt():
                from trainbed.testbed.live.prompt import run_prompt  # rich stays out of runs

                run_prompt(visit, self.plan, self.net, self.links, self.rank_mail, self.origin)

    def _stream(self, wanted: Stream) -> None:
        target, (stop, alarm) = find_target(wanted.target, self.plan.network), os.pipe()
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, lambda *_: os.write(alarm, b"."))
        if wanted.duration is not None:
            signal.setitimer(signal.ITIMER_REAL, max(wanted.duration / SECOND, 1e-3))
        sizes = {"snap_length": wanted.length, "limit": wanted.limit}
        with open(1, "wb", closefd=False) as output:
            gaps = stream(self.plan, self.links, self.workspace.scratch, target, output, stop=stop, **sizes)
        for gap in gaps:
            print(f"trainbed: the capture of {target.name} {gap}", file=sys.stderr)
