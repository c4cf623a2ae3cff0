"""Works out which rank is at the other end of each socket that a new process group has opened."""

import socket
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from trainbed.core.errors import RunError

_Ends = tuple[object, object]  # a socket's own address and port, and its peer's


class Rendezvous:
    def __init__(self, hosts: Sequence[str], store_port: int) -> None:
        self._hosts, self._store_port = hosts, store_port
        self._change = threading.Condition()
        self._turns: Counter[object] = Counter()
        self._arrived: dict[object, dict[int, set[_Ends]]] = {}

    def targets(self, rank: int, members: Sequence[int], descriptors: Sequence[int]) -> dict[int, int]:
        """Peers on other hosts, by descriptor. It returns once every member has asked."""
        every = ((self._ends(descriptor), descriptor) for descriptor in descriptors)
        own = {ends: descriptor for ends, descriptor in every if ends}
        group = tuple(members)
        with self._change:
            self._turns[rank, group] += 1
            turn = self._turns[rank, group]  # a script may make several groups of the same members
            arrived = self._arrived.setdefault((group, turn), {})
            arrived[rank] = set(own)
            self._change.notify_all()
            self._change.wait_for(lambda: len(arrived) == len(members))
        far = [member for member in members if self._hosts[member] != self._hosts[rank]]
        found = {descriptor: peer for (a, b), descriptor in own.items() for peer in far if (b, a) in arrived[peer]}
        if missing := set(far) - set(found.values()):
            raise RunError(
                f"a process group has no connection from rank {rank} to rank {min(missing)}, so no scheme could act on "
                "it. Use backend 'gloo', and leave GLOO_SOCKET_IFNAME and TORCH_GLOO_LAZY_INIT as they are."
            )
        return found

    def _ends(self, descriptor: int) -> _Ends | None:
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as handle:  # a listener
            own, peer = handle.getsockname(), handle.getpeername()
            if isinstance(own, tuple) and self._store_port not in (own[1], peer[1]):
                return own, peer
        return None
