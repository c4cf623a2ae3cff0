"""A file that tells captures whose each connection is, and when the run's time zero was.

Any process of the run may add to it, and one that starts late still reads all of it.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

ANY_PORT = 0  # in place of the calling port, it stands for every connection to a listening one


class Owner(NamedTuple):
    """Of one direction of a TCP connection."""

    job: str
    source: int
    target: int
    source_host: str
    target_host: str
    source_port: int
    target_port: int
    gloo: bool


class ConnectionLog:
    def __init__(self, scratch: Path) -> None:
        self._path, self._read = scratch / "connections.jsonl", 0

    def add(self, entries: Iterable[Owner | int]) -> None:
        with open(self._path, "ab", buffering=0) as file:  # one write, so that writers cannot interleave
            file.write("".join(f"{json.dumps(entry)}\n" for entry in entries).encode())

    def add_time_zero(self, epoch_ns: int) -> None:
        self.add([epoch_ns])

    def news(self) -> list[Owner | int]:
        """The owners and times zero that were added since this object last asked."""
        if not self._path.exists() or self._path.stat().st_size == self._read:
            return []
        with open(self._path, "rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return [entry if isinstance(entry, int) else Owner(*entry) for entry in map(json.loads, lines)]
