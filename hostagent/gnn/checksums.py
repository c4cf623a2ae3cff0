"""Lets a rank check values that only their sender knew, without a byte more on the links."""

import os
import zlib
from pathlib import Path

from trainbed.workloads.gnn.messages import Bytes

_BYTES = 4
_KEPT = 4  # iterations. A send ends only once its receive is posted, so a sender is never more than two ahead


class Checksums:
    """A file that a job's ranks share. It has the CRC-32 of the latest messages from each rank to each other."""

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
