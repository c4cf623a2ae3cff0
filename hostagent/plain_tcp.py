"""Steps on one plain TCP connection between two ranks."""

import random
import select
import socket
import time
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.hostagent.transport import Operation
from trainbed.workloads.program import Job, Kind

_CHUNK = 1 << 20


class _Stream:
    """The known contents of one direction: the same random chunk over and over, numbered."""

    def __init__(self, name: str) -> None:
        self._chunk = bytearray(random.Random(name).randbytes(_CHUNK))
        self._count = 0

    def next_chunk(self, size: int) -> memoryview:
        self._count += 1
        self._chunk[:8] = self._count.to_bytes(8, "little")
        return memoryview(self._chunk)[:size]


class PlainTcpTransport:
    def __init__(self, job: Job, rank: int, address_of_rank_1: str, meeting_place: Path, batch_reads: bool) -> None:
        self._program, self._batch_reads = job.programs[rank], batch_reads
        self._outgoing, self._expected = _Stream(f"{job.name} {rank}"), _Stream(f"{job.name} {1 - rank}")
        self._arrived = bytearray(_CHUNK)
        self._socket = (_accept if rank else _connect)(address_of_rank_1, meeting_place)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)

    def post(self, index: int, iteration: int) -> Operation:
        step = self._program[index]
        move = self._send if step.kind is Kind.SEND else self._receive

        def transfer() -> None:
            for start in range(0, step.bytes, _CHUNK):
                move(min(_CHUNK, step.bytes - start))

        return Operation(transfer)

    def _send(self, size: int) -> None:
        self._socket.sendall(self._outgoing.next_chunk(size))

    def _receive(self, size: int) -> None:
        if self._batch_reads:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
            self._readable.poll()
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        rest = memoryview(self._arrived)[:size]
        while rest:
            if not (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise RunError("its peer closed the connection")
            rest = rest[count:]
        if not self._arrived.startswith(self._expected.next_chunk(size)):
            raise RunError("it received wrong values")


def _accept(address: str, meeting_place: Path) -> socket.socket:
    with socket.create_server((address, 0)) as listener:
        meeting_place.symlink_to(str(listener.getsockname()[1]))  # appears whole or not at all
        return listener.accept()[0]


def _connect(address: str, meeting_place: Path) -> socket.socket:
    while not meeting_place.is_symlink():
        time.sleep(0.01)
    connection = socket.socket()
    connection.connect((address, int(str(meeting_place.readlink()))))
    return connection
