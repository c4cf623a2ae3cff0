"""Captures the headers of what a host sends and receives.

A tap on the host's interface sees arriving packets before their delay stage, a whole link delay early. So this takes
what the interface sends and what the delay stage releases: both are "outgoing" to the kernel.
"""

import ctypes
import mmap
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trainbed.core.units import SECOND
from trainbed.system.libc import inside_namespace, sleep_until
from trainbed.system.loop import Loop
from trainbed.testbed import pcapng
from trainbed.testbed.links import Namespace

_SNAP_LENGTH = 128
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _TPACKET_V3, _SO_ATTACH_FILTER = 263, 5, 6, 10, 2, 26
_EVERY_PROTOCOL = 3
_BLOCK_BYTES, _BLOCKS, _FRAME_BYTES, _RETIRE_MS = 1 << 17, 128, 256, 20
_BLOCK_HEADER = struct.Struct("=8xIII")  # whether it is ours, packets, offset of the first
_PACKET_HEADER = struct.Struct("=IIIII4xH26xi")  # next, seconds, nanoseconds, kept, length, offset of the data, ifindex
_INSTRUCTION = struct.Struct("=HBBI")
_LOAD, _IF_EQUAL, _RETURN, _PACKET_TYPE, _INTERFACE = 0x20, 0x15, 0x06, 0xFFFFF004, 0xFFFFF008
_OUTGOING_EXCEPT_LOOPBACK = (
    (_LOAD, 0, 0, _PACKET_TYPE),
    (_IF_EQUAL, 0, 3, socket.PACKET_OUTGOING),
    (_LOAD, 0, 0, _INTERFACE),
    (_IF_EQUAL, 1, 0, 1),
    (_RETURN, 0, 0, _SNAP_LENGTH),
    (_RETURN, 0, 0, 0),
)

_FLUSH_TIME = 3 * _RETIRE_MS * 1_000_000  # until the kernel hands over a block that is not full


@contextmanager
def capturing(
    hosts: Mapping[str, Namespace], folder: Path, loop: Loop, notes: list[str]
) -> Iterator[Callable[[], None]]:
    """Yields the call that marks the captures' end. They are complete on leaving the block, even by a failure."""
    if hosts:
        folder.mkdir()
    captures = [_Capture(namespace, folder / f"{host}.pcapng") for host, namespace in hosts.items()]
    for capture in captures:
        loop.on_readable(capture.fileno(), capture.save)

    def mark_end() -> None:
        for capture in captures:
            capture.until = capture.until or time.time_ns()
        sleep_until(time.monotonic_ns() + 1)  # on the virtual clock, what follows would share this instant

    try:
        yield mark_end
    finally:
        mark_end()
        if captures:
            sleep_until(time.monotonic_ns() + _FLUSH_TIME)
        for capture in captures:
            loop.forget(capture.fileno())
            capture.save()
            if missed := capture.missed():
                notes.append(f"captures/{capture.path.name} may lack {missed} packets: writing it fell behind.")


class _Capture:
    def __init__(self, host: Namespace, path: Path) -> None:
        interface = host.ports[0].interface
        self.path, self._own_interface = path, host.tc.interfaces[interface]
        self.until: int | None = None  # epoch nanoseconds
        with inside_namespace(host.descriptor):
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_EVERY_PROTOCOL))
        code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*step) for step in _OUTGOING_EXCEPT_LOOPBACK))
        program = struct.pack("HP", len(_OUTGOING_EXCEPT_LOOPBACK), ctypes.addressof(code))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        frames = _BLOCK_BYTES // _FRAME_BYTES * _BLOCKS
        layout = struct.pack("=7I", _BLOCK_BYTES, _BLOCKS, _FRAME_BYTES, frames, _RETIRE_MS, 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, layout)
        self._ring = mmap.mmap(self._socket.fileno(), _BLOCK_BYTES * _BLOCKS)
        self._ring.madvise(mmap.MADV_DONTFORK)  # the guest kernel miscounts its pages in a forked child
        self._next_block = 0
        path.write_bytes(pcapng.file_header(interface, _SNAP_LENGTH))

    def fileno(self) -> int:
        return self._socket.fileno()

    def save(self) -> None:
        """Write out every block that the kernel has finished."""
        blocks = []
        while True:
            base = self._next_block * _BLOCK_BYTES
            ours, packets, offset = _BLOCK_HEADER.unpack_from(self._ring, base)
            if not ours & 1:
                break
            offset += base
            for _ in range(packets):
                step, seconds, nanoseconds, kept, length, start, index = _PACKET_HEADER.unpack_from(self._ring, offset)
                when, data = seconds * SECOND + nanoseconds, self._ring[offset + start : offset + start + kept]
                if self.until is None or when <= self.until:
                    blocks.append(pcapng.packet_block(when, data, length, index == self._own_interface))
                offset += step
            struct.pack_into("=I", self._ring, base + 8, 0)
            self._next_block = (self._next_block + 1) % _BLOCKS
        with open(self.path, "ab") as file:
            file.write(b"".join(blocks))

    def missed(self) -> int:
        return int(struct.unpack("=3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1])
