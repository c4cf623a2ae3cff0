"""Steps on torch.distributed's gloo backend."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainbed.core.errors import RunError
from trainbed.core.seeds import stable_hash
from trainbed.hostagent.interpreter import Operation
from trainbed.hostagent.transports import payloads
from trainbed.hostagent.transports.collective import Collective
from trainbed.workloads.buffers import assign_buffers
from trainbed.workloads.program import Job, Kind, Step

# A starved job may rightly wait long. The supervisor notices a dead rank or a stall, and can say which.
_PATIENCE = timedelta(days=7)
_GREETING_TAG = 2**30
_ON_THE_RING = Kind.ALLREDUCE, Kind.REDUCE_SCATTER


class GlooPeers:
    """A rank's connections, whatever it sends over them."""

    def __init__(self, job: Job, rank: int, interface: str, rendezvous: Path) -> None:
        self._job, self._rank, self._program = job, rank, job.programs[rank]
        os.environ["GLOO_SOCKET_IFNAME"] = interface
        os.environ["TORCH_GLOO_LAZY_INIT"] = "1"  # a ring needs 2 connections a rank, not the whole mesh
        store = dist.FileStore(str(rendezvous), len(job.hosts))  # type: ignore[attr-defined]
        # A process group has one connection between two ranks, so parallel connections are parallel groups.
        self._groups = {
            members: [
                _join(store, members or range(len(job.hosts)), rank, (members, rail)) for rail in range(job.connections)
            ]
            for members in sorted({None, *(step.group for step in self._program)}, key=lambda members: members or ())
        }

    def _connect(self) -> None:
        """Open every connection, so that the first iteration pays for none. More than a token would grow windows."""
        for members, rails in self._groups.items():
            steps = [step for step in self._program if step.group == members]
            if any(step.kind in _ON_THE_RING for step in steps):
                for rail in rails:
                    rail.allreduce([torch.zeros(1)]).wait()
            ranks = members or range(len(self._job.hosts))
            others = (self._job.partners(self._rank, step) for step in steps if step.kind not in _ON_THE_RING)
            for peer in map(ranks.index, sorted(set().union(*others))):
                for rail in rails:
                    theirs, ours = torch.zeros(1), torch.zeros(1)
                    _all_of([rail.recv([theirs], peer, _GREETING_TAG), rail.send([ours], peer, _GREETING_TAG)])()

    def _send(self, step: Step, message: payloads.Array) -> Callable[[], None]:
        """Returns what waits for its end, as `_receive` does."""
        stripes = _stripes(self._groups[step.group], message)
        return _all_of([group.send([part], step.peer, step.tag) for group, part in stripes])

    def _receive(self, step: Step, message: payloads.Array) -> Callable[[], None]:
        stripes = _stripes(self._groups[step.group], message)
        return _all_of([group.recv([part], step.peer, step.tag) for group, part in stripes])


class GlooTransport(GlooPeers):
    """It sends known values, which the receiver checks."""

    def __init__(self, job: Job, rank: int, interface: str, rendezvous: Path) -> None:
        super().__init__(job, rank, interface, rendezvous)
        buffers = assign_buffers(self._program, len(job.hosts))
        pool = [(payloads.allocate(max(size, 1), np.uint8), threading.Lock()) for size in buffers.sizes]
        self._buffers = {index: pool[buffer] for index, buffer in buffers.of_step.items()}
        # The ranks of a group have programs of their own, so a collective goes by its turn among the group's.
        self._queues: dict[tuple[int, ...] | None, list[int]] = {members: [] for members in self._groups}
        self._turns: dict[int, int] = {}
        for index, step in enumerate(self._program):
            if step.kind.is_collective:
                self._turns[index] = len(self._queues[step.group])
                self._queues[step.group].append(index)
        # Every send is a window on this, so it needs no copy of its own while it waits.
        largest = max((step.most_bytes for step in self._program if step.kind is Kind.SEND), default=0)
        self._outgoing = payloads.allocate(largest + payloads.PERIOD, np.uint8)
        payloads.fill(self._outgoing, payloads.period_from(0))
        self._connect()
        for queue in self._queues.values():
            for first in {self._program[index].worker: index for index in reversed(queue)}.values():
                self._fill(first, 0)

    def post(self, step: Step, index: int, iteration: int) -> Operation:
        if step.kind is Kind.SEND:
            start = payloads.phase(self._job.name, iteration, self._rank, step.tag)
            return Operation(self._send(step, self._outgoing[start : start + step.bytes]))
        memory, in_use = self._buffers[index]
        if step.kind is Kind.RECEIVE:
            in_use.acquire()  # until the message that was in it has been checked
            return Operation(self._receive(step, memory[: step.bytes]), lambda: self._check_message(index, iteration))
        done = _all_of([part.start() for part in self._parts(step, memory)])
        return Operation(done, lambda: self._check_collective(index, iteration))

    def _parts(self, step: Step, memory: payloads.Array) -> Iterator[Collective]:
        """A collective of its own for each parallel connection."""
        members, ranks, rails = self._job.members(step), len(self._job.hosts), self._groups[step.group]
        size, grain, numbers = step.whole_bytes(ranks), step.grain(ranks), payloads.STORAGE[step.dtype]
        place = members.index(self._rank)
        root = 0 if step.root is None else members.index(step.root)
        grains = size // grain
        stripes = min(len(rails), grains)
        for number, rail in enumerate(rails[:stripes]):
            start, stop = (grain * (grains * edge // stripes) for edge in (number, number + 1))
            arrivals = memory[size + start : size + stop] if step.kind is Kind.ALLTOALL else memory[:0]
            tensor: payloads.Array = memory[start:stop].view(numbers)
            yield Collective(step.kind, step.dtype, rail, place, len(members), root, tensor, arrivals.view(numbers))

    def _named_parts(self, index: int, iteration: int) -> Iterator[tuple[Collective, object]]:
        step = self._program[index]
        memory, _ = self._buffers[index]
        for number, part in enumerate(self._parts(step, memory)):
            yield part, (self._job.name, iteration, step.group, self._turns[index], number)

    def _fill(self, index: int, iteration: int) -> None:
        for part, name in self._named_parts(index, iteration):
            part.fill(name)

    def _check_collective(self, index: int, iteration: int) -> None:
        """Then its buffer is made ready for the next that uses it."""
        step = self._program[index]
        if not all(part.is_right(name) for part, name in self._named_parts(index, iteration)):
            raise RunError(f"the {step.kind} of iteration {iteration} gave wrong values")
        queue = self._queues[step.group]
        for ahead in itertools.count(self._turns[index] + 1):
            laps, turn = divmod(ahead, len(queue))
            if self._program[queue[turn]].worker == step.worker:
                self._fill(queue[turn], iteration + laps)
                return

    def _check_message(self, index: int, iteration: int) -> None:
        step = self._program[index].in_iteration(iteration)
        memory, in_use = self._buffers[index]
        start = payloads.phase(self._job.name, iteration, step.peer, step.tag)
        if not payloads.holds(memory[: step.bytes], payloads.period_from(start)):
            raise RunError(f"{step.label} of iteration {iteration} arrived from rank {step.peer} with wrong values")
        in_use.release()


def _join(store: Any, members: Sequence[int], rank: int, name: object) -> Any:
    own_store = dist.PrefixStore(str(stable_hash(name)), store)  # type: ignore[attr-defined]
    return dist.ProcessGroupGloo(own_store, members.index(rank), len(members), _PATIENCE)


def _stripes(groups: list[Any], array: payloads.Array) -> list[tuple[Any, torch.Tensor]]:
    parts = np.array_split(array, min(len(groups), len(array)))
    return [(group, torch.from_numpy(part)) for group, part in zip(groups, parts, strict=False)]


def _all_of(works: list[dist.Work]) -> Callable[[], None]:
    def wait() -> None:
        # Each is let go at once, and with it any copy of the tensor that gloo has made.
        while works:
            works.pop(0).wait()

    return wait
