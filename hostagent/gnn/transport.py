"""Sends over gloo what a task has made, and hands it what has arrived."""

import os
import zlib
from pathlib import Path

import numpy as np
import torch

from trainbed.core.errors import RunError
from trainbed.hostagent.gnn.work import make_task
from trainbed.hostagent.interpreter import Operation
from trainbed.hostagent.transports.gloo import GlooPeers
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.gnn.messages import Bytes
from trainbed.workloads.gnn.training import TrainingOutputs
from trainbed.workloads.program import Kind, Step

_BYTES = 4
_KEPT = 4  # iterations. A send ends only once its receive is posted, so a sender is never more than two ahead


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


class Checksums:
    """Lets a rank check values that only their sender knew, without a byte more on the links.

    It is a file that a job's ranks share, with the CRC-32 of the latest messages from each rank to each other.
    """

    def __init__(self, file: Path, ranks: int) -> None:
        self._descriptor, self._ranks = os.open(file, os.O_RDWR | os.O_CREAT, 0o600), ranks

    def record(self, source: int, target: int, iteration: int, message: Bytes) -> None:
        os.pwrite(self._descriptor, _checksum(iteration, message), self._place(source, target, iteration))

    def match(self, source: int, target: int, iteration: int, message: Bytes) -> bool:
        recorded = os.pread(self._descriptor, _BYTES, self._place(source, target, iteration))
        return recorded == _checksum(iteration, message)

    def _place(self, source: int, target: int, iteration: int) -> int:
        return _BYTES * ((source * self._ranks + target) * _KEPT + iteration % _KEPT)


def _checksum(iteration: int, message: Bytes) -> bytes:
    """It starts from the iteration, so that a stale message cannot match its own stale sum."""
    return zlib.crc32(message.data, iteration).to_bytes(_BYTES, "little")
