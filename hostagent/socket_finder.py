"""Finds a process's TCP connections, which gloo does not expose, and the rank at the other end of each."""

import os
import socket
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

End = tuple[str, int]  # an address and a port


def sockets_to(addresses: Collection[str]) -> dict[int, tuple[End, End]]:
    """The near and far ends, by descriptor."""
    ends = {}
    for row in (line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()[1:]):
        if (far := _end(row[2]))[0] in addresses:
            ends[f"socket:[{row[9]}]"] = _end(row[1]), far
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own descriptor
            if (inode := os.readlink(f"/proc/self/fd/{name}")) in ends:
                found[int(name)] = ends[inode]
    return found


def network_sockets(
    addresses: Sequence[str], rank: int, meeting_place: Path, ignored: Collection[int] = ()
) -> dict[int, int]:
    """The peer rank by descriptor, of connections to other hosts. `addresses` are by rank.

    Where a host has several ranks, it waits until the one at the far end has called this too.
    """
    others = set(addresses) - {addresses[rank]}
    found = {descriptor: ends for descriptor, ends in sockets_to(others).items() if descriptor not in ignored}
    if addresses.count(addresses[rank]) > 1:
        for near, far in found.values():
            claim(meeting_place, near, far, rank)
    return {
        descriptor: addresses.index(far[0]) if addresses.count(far[0]) == 1 else claimant(meeting_place, far, near)
        for descriptor, (near, far) in found.items()
    }


def claim(meeting_place: Path, own: End, other: End, rank: int) -> None:
    """Says which rank holds this end of a connection."""
    with suppress(FileExistsError):
        _notice(meeting_place, own, other).symlink_to(str(rank))


def claimant(meeting_place: Path, its: End, other: End) -> int:
    return await_number(_notice(meeting_place, its, other))


def await_number(notice: Path) -> int:
    """A notice is a symbolic link, which appears whole or not at all."""
    while not notice.is_symlink():
        time.sleep(0.01)
    return int(str(notice.readlink()))


def _notice(meeting_place: Path, own: End, other: End) -> Path:
    return Path("-".join(map(str, (meeting_place, *own, *other))))


def _end(text: str) -> End:
    address, port = text.split(":")
    return socket.inet_ntoa(bytes.fromhex(address)[::-1]), int(port, 16)
