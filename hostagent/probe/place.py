"""Moves a new process to where its rank runs."""

from __future__ import annotations

import ctypes
import os
import socket

_CLONE_NEWUTS = 0x04000000
_CLONE_NEWNET = 0x40000000


def settle(
    environment: dict[str, str], log: str, host: str | None, namespace: int | None, identity: list[int] | None
) -> None:
    """`identity` is a user id, followed by group ids. Without a `host` the process stays on this machine."""
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.environ.update(environment)
    if host:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.setns(namespace, _CLONE_NEWNET) or libc.unshare(_CLONE_NEWUTS):
            # Python would print an exception, and go on to run the script in the wrong place.
            os.write(2, f"cannot enter {host}: {os.strerror(ctypes.get_errno())}\n".encode())
            os._exit(1)
        socket.sethostname(host)
    if identity:
        os.setgroups(identity[1:])
        os.setgid(identity[1])
        os.setuid(identity[0])
