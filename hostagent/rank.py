"""A rank's process: connects, hands its sockets to the agent, runs its program, and reports."""

import ctypes
import math
import signal
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.scheme import Scheme
from trainbed.hostagent.flows.rank import FlowRank
from trainbed.hostagent.interpreter import Interpreter
from trainbed.hostagent.reporter import Reporter
from trainbed.hostagent.tcp.finder import network_sockets
from trainbed.hostagent.transports.interface import Transport
from trainbed.hostagent.transports.plain_tcp import PlainTcpTransport
from trainbed.model.faults import end_of_work
from trainbed.model.plan import Plan
from trainbed.system.messages import Mailbox, Mailboxes
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.program import Job


@dataclass(frozen=True)
class StartJob:
    """To a rank that waits for the user to start its job."""

    start: int
    iterations: range


def run_rank(
    plan: Plan,
    job: Job,
    rank: int,
    mail: Mailboxes,
    scheme: type[Scheme],
    rendezvous: Path,
    results: Path,
    on_request: bool,
) -> None:
    """Call it inside the host's network namespace. It never returns: its sockets must outlive its peers' work."""
    reporter = Reporter(job, rank, mail, scheme)
    if job.traffic:
        flows = FlowRank(plan, job, rank, mail, reporter, rendezvous)
        origin = reporter.await_origin()
        if on_request:
            flows.run(_await_start(mail.ranks[job.name, rank]).start)
        else:
            flows.run(origin + job.start, origin + (plan.duration or math.inf))
    transport: Transport
    interface, compute = plan.network.nic(job.hosts[rank]).interface, None
    if isinstance(job, TrainingGnn):
        from trainbed.hostagent.gnn.transport import TrainingTransport

        transport = TrainingTransport(job, rank, interface, rendezvous, results)
        compute = transport.compute
    elif job.uses_gloo:
        from trainbed.hostagent.transports.gloo import GlooTransport  # plain TCP jobs do without torch

        transport = GlooTransport(job, rank, interface, rendezvous)
    else:
        addresses = {member: plan.network.address(job.hosts[member]) for member in (rank, *job.peers(rank))}
        transport = PlainTcpTransport(job, rank, addresses, rendezvous, plan.batch_reads)
    interpreter = Interpreter(job, rank, transport, reporter, compute)
    targets = network_sockets([plan.network.address(host) for host in job.hosts], rank, rendezvous)
    if job.uses_gloo and plan.batch_reads:
        for descriptor in targets:
            ctypes.CDLL(None).trainbed_batch_reads(descriptor)  # from the guest's preloaded library
    reporter.hand_over(targets)
    origin = reporter.await_origin()
    if slowdowns := plan.slowdowns(job.hosts[rank]):
        interpreter.end_of_compute = lambda start, work: origin + end_of_work(slowdowns, start - origin, work)
    while on_request:
        request = _await_start(mail.ranks[job.name, rank])
        interpreter.run_iterations(request.start, request.iterations)
    interpreter.run(origin + job.start)
    while True:
        signal.pause()


def _await_start(inbox: Mailbox) -> StartJob:
    request, _ = inbox.take()
    assert isinstance(request, StartJob)
    return request
