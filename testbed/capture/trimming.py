"""Cuts whole packets down to their headers, except where a gloo message's header lies further in."""

import re
import socket
import struct

from trainbed.model.plan import USUAL_CAPTURE_LENGTH
from trainbed.testbed.capture.ring import ENDS, PROTOCOL

_TCP_START = 34
_HEADER_BYTES = 48
# Size on the wire, type, slot, offset, length, remote offset. A false match only keeps more of a packet.
_HEADER = re.compile(rb"(.{5})\0{3}[\1-\3]\0{7}.{8}\0{8}.{5}\0{11}", re.DOTALL)
_HEADER_END = bytes(11)
_SEQUENCE = struct.Struct("!38xI4xB")  # and the length of the TCP header
_SEQUENCES = 1 << 32


class Trimmer:
    def __init__(self) -> None:
        # A header that straddles two segments cannot be told by its shape. So by connection: the sequence number of
        # the header that is due, and as much of it as has come.
        self._due: dict[bytes, tuple[int, bytes]] = {}

    def trim(self, frame: bytes) -> bytes:
        if len(frame) < _SEQUENCE.size or frame[PROTOCOL] != socket.IPPROTO_TCP:
            return frame[:USUAL_CAPTURE_LENGTH]
        sequence, words = _SEQUENCE.unpack_from(frame)
        data = frame[_TCP_START + 4 * (words >> 4) :]
        needed = 0
        due, begun = self._due.get(frame[ENDS], (sequence - 1, b""))
        if (sequence - due) % _SEQUENCES == len(begun):
            data, sequence = begun + data, due
        first = data.find(_HEADER_END)
        if first >= 0:
            for header in _HEADER.finditer(data, max(0, first - _HEADER_BYTES)):
                needed = header.end()
                due = sequence + header.start() + int.from_bytes(header[1], "little")
                begun = b""
        at = (due - sequence) % _SEQUENCES
        if at < len(data):
            needed = max(needed, at + _HEADER_BYTES)
            begun = data[at : at + _HEADER_BYTES - 1]
        self._due[frame[ENDS]] = due, begun
        return frame[: max(USUAL_CAPTURE_LENGTH, len(frame) - len(data) + needed)]
