"""The blocks of a pcapng file with one Ethernet interface and nanosecond times."""

import struct

_PACKET = struct.Struct("=IIIIIII")
_PACKET_END = struct.Struct("=HHIII")  # the direction option, the end of options, the length again


def _block(kind: int, body: bytes) -> bytes:
    return struct.pack("=II", kind, len(body) + 12) + body + struct.pack("=I", len(body) + 12)


def _option(code: int, value: bytes) -> bytes:
    return struct.pack("=HH", code, len(value)) + value + bytes(-len(value) % 4)


def file_header(interface: str, snap_length: int) -> bytes:
    section = struct.pack("=IHHq", 0x1A2B3C4D, 1, 0, -1) + _option(4, b"Trainbed") + _option(0, b"")
    options = _option(2, interface.encode()) + _option(9, bytes([9])) + _option(0, b"")
    return _block(0x0A0D0D0A, section) + _block(1, struct.pack("=HHI", 1, 0, snap_length) + options)


def packet_block(time_ns: int, data: bytes, length_on_wire: int, outbound: bool) -> bytes:
    padding = -len(data) % 4
    total = _PACKET.size + len(data) + padding + _PACKET_END.size
    header = _PACKET.pack(6, total, 0, time_ns >> 32, time_ns & 0xFFFFFFFF, len(data), length_on_wire)
    return header + data + bytes(padding) + _PACKET_END.pack(2, 4, 2 if outbound else 1, 0, total)
