"""Sends over gloo what a task has made, and hands it what has arrived."""

from pathlib import Path

import numpy as np
import torch

from trainbed.core.errors import RunError
from trainbed.hostagent.gnn.checksums import Checksums
from trainbed.hostagent.gnn.work import make_task
from trainbed.hostagent.transports.gloo import GlooPeers
from trainbed.hostagent.transports.interface import Operation
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.gnn.messages import Bytes
from trainbed.workloads.gnn.training import TrainingOutputs
from trainbed.workloads.program import Kind, Step


class TrainingTransport(GlooPeers):
    def __init__(self, job: TrainingGnn, rank: int, interface: str, rendezvous: Path, results: Path) -> None:
        torch.set_num_threads(1)  # more would change the order of sums
        super().__init__(job, rank, interface, rendezvous)
        outputs = TrainingOutputs(results, job.name)
        outputs.folder.mkdir(parents=True, exist_ok=True)
        self._task, self._names = make_task(job, rank, outputs), job.sizes.tasks.name
        self._checksums = Checksums(rendezvous.with_suffix(".checksums"), len(job.hosts))
        # By peer and iteration. A receive is posted while the last one's message is in use, so each has a new buffer.
        self._arrived: dict[tuple[int, int], Bytes] = {}
        self._made: dict[int, Bytes] = {}
        self._connect()

    def compute(self, iteration: int) -> None:
        self._made = dict(self._task.work(iteration, lambda peer, turn: self._arrived.pop((peer, turn))))

    def post(self, step: Step, index: int, iteration: int) -> Operation:
        assert step.peer is not None
        begin = self._send_made if step.kind is Kind.SEND else self._receive_new
        return begin(step, step.peer, iteration)

    def _send_made(self, step: Step, peer: int, iteration: int) -> Operation:
        message = self._made.pop(peer)
        if len(message) != step.bytes:
            what = f"the {step.label} of iteration {iteration} for {self._names(peer)}"
            raise RunError(f"{what} came to {len(message)} bytes, and {step.bytes} were planned")
        self._checksums.record(self._rank, peer, iteration, message)
        return Operation(self._send(step, message))

    def _receive_new(self, step: Step, peer: int, iteration: int) -> Operation:
        message = self._arrived[peer, iteration] = np.empty(step.bytes, np.uint8)

        def check() -> None:
            if not self._checksums.match(peer, self._rank, iteration, message):
                raise RunError(f"the {step.label} of iteration {iteration} from {self._names(peer)} had wrong values")

        return Operation(self._receive(step, message), check)
