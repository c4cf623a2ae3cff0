"""A rank of a background job. One event loop serves all its flows, however many are in progress."""

import math
import socket
from pathlib import Path

from trainbed.hostagent.flows.messages import FlowComing, FlowReady, Listening
from trainbed.hostagent.flows.receiver import FlowReceiver
from trainbed.hostagent.flows.sender import FlowSender
from trainbed.hostagent.reporter import Reporter
from trainbed.hostagent.tcp.finder import await_number
from trainbed.model.plan import Plan
from trainbed.system.loop import Loop
from trainbed.system.messages import Mailboxes, Signal
from trainbed.workloads.background import MOST_CONNECTIONS
from trainbed.workloads.program import Job


class FlowRank:
    def __init__(self, plan: Plan, job: Job, rank: int, mail: Mailboxes, reporter: Reporter, rendezvous: Path) -> None:
        self._inbox, self._reporter, self._loop = mail.ranks[job.name, rank], reporter, Loop()
        addresses = [plan.network.address(host) for host in job.hosts]
        listener = socket.create_server((addresses[rank], 0), backlog=MOST_CONNECTIONS)
        _, port = listener.getsockname()
        Path(f"{rendezvous}-{rank}").symlink_to(str(port))
        ports = {member: await_number(Path(f"{rendezvous}-{member}")) for member in range(len(job.hosts))}
        listeners = {member: (addresses[member], port) for member, port in ports.items()}
        self._sender = FlowSender(plan, job, rank, listeners, self._loop, mail, reporter)
        self._receiver = FlowReceiver(plan, job, rank, listener, self._loop, mail, reporter)
        mail.agents[job.hosts[rank]].post(Listening(job.name, rank, ports))

    def run(self, start: int, end: float = math.inf) -> None:
        """Flows arrive between these times of the monotonic clock. It never returns: the run ends it."""
        self._loop.on_readable(self._inbox.fileno(), self._receive)
        self._loop.call_at(start, self._reporter.job_started)
        self._sender.start(start, end)
        self._loop.run_until(lambda: False)

    def _receive(self) -> None:
        message, _ = self._inbox.take()
        match message:
            case FlowComing():
                self._receiver.expect(message)
            case FlowReady(target, number):
                self._sender.on_ready(target, number)
            case Signal.GO:
                self._sender.on_permission()
