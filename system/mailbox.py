"""Messages between the processes of one run, outside the emulated links."""

import array
import pickle
import socket
from collections.abc import Sequence

_SO_SNDBUFFORCE = 32
_MAX_MESSAGE = 1 << 18
MAX_DESCRIPTORS = 253  # that Linux passes in one message


class Mailbox:
    """Made before a fork. Any process or thread may post; one reads. Its ends have no name that others could reach."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Room for any burst, so that two processes never block posting to each other.
        self._writer.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, 1 << 26)
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self._reader.fileno()

    def post(self, message: object, descriptors: Sequence[int] = ()) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        self._writer.sendmsg([pickle.dumps(message)], rights)

    def take(self) -> tuple[object, list[int]]:
        """The next message, and the descriptors that came with it."""
        self._buffer = self._buffer or bytearray(_MAX_MESSAGE)
        size, rights, flags, _ = self._reader.recvmsg_into([self._buffer], socket.CMSG_SPACE(4 * MAX_DESCRIPTORS))
        if flags & (socket.MSG_TRUNC | socket.MSG_CTRUNC):
            raise OSError("a message between the run's processes was too long")
        descriptors = [descriptor for _, _, data in rights for descriptor in array.array("i", data)]
        return pickle.loads(memoryview(self._buffer)[:size]), descriptors
