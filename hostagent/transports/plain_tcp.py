"""Steps on plain TCP, with one connection between each pair of ranks that talk."""

import select
import socket
from collections.abc import Mapping
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.hostagent.tcp.finder import await_number, claim, claimant
from trainbed.hostagent.transports.interface import Operation
from trainbed.hostagent.transports.known_bytes import KnownBytes
from trainbed.workloads.program import PLAIN_TCP_CHUNK, Job, Kind, Step


class _Connection:
    def __init__(self, handle: socket.socket, job: str, rank: int, peer: int, batch_reads: bool) -> None:
        self._socket, self._batch_reads = handle, batch_reads
        self._outgoing, self._expected = KnownBytes(job, rank, peer), KnownBytes(job, peer, rank)
        self._arrived = bytearray()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)

    def send(self, size: int) -> None:
        self._socket.sendall(self._outgoing.take(size))

    def receive(self, size: int) -> None:
        if len(self._arrived) < size:
            self._arrived = bytearray(size)
        if self._batch_reads:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
            self._readable.poll()
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        rest = memoryview(self._arrived)[:size]
        while rest:
            count = self._socket.recv_into(rest, 0, socket.MSG_WAITALL)
            if not count:
                raise RunError("its peer closed the connection")
            rest = rest[count:]
        if not self._arrived.startswith(self._expected.take(size)):
            raise RunError("it received wrong values")


class PlainTcpTransport:
    def __init__(self, job: Job, rank: int, addresses: Mapping[int, str], rendezvous: Path, batch_reads: bool) -> None:
        """`addresses` are those of the rank itself and of its peers."""
        self._connections: dict[int | None, _Connection] = {
            peer: _Connection(handle, job.name, rank, peer, batch_reads)
            for peer, handle in _connect_all(rank, addresses, rendezvous).items()
        }

    def post(self, step: Step, index: int, iteration: int) -> Operation:
        connection = self._connections[step.peer]
        move = connection.send if step.kind is Kind.SEND else connection.receive

        def transfer() -> None:
            for start in range(0, step.bytes, PLAIN_TCP_CHUNK):
                move(min(PLAIN_TCP_CHUNK, step.bytes - start))

        return Operation(transfer)


def _connect_all(rank: int, addresses: Mapping[int, str], rendezvous: Path) -> dict[int, socket.socket]:
    """The lower rank of each pair calls the higher."""
    handles = {}
    with socket.create_server((addresses[rank], 0), backlog=len(addresses)) as listener:
        Path(f"{rendezvous}-{rank}").symlink_to(str(listener.getsockname()[1]))
        for peer in (peer for peer in addresses if peer > rank):
            called = addresses[peer], await_number(Path(f"{rendezvous}-{peer}"))
            handles[peer] = socket.socket()
            handles[peer].connect(called)
            claim(rendezvous, handles[peer].getsockname(), called, rank)
        callers = [peer for peer in addresses if peer < rank]
        for _ in callers:
            handle, caller = listener.accept()
            address, _port = caller
            there = [peer for peer in callers if addresses[peer] == address]
            peer = there[0] if len(there) == 1 else claimant(rendezvous, caller, handle.getsockname())
            handles[peer] = handle
    return handles
