"""`python -S fork_client.py SOCKET PROGRAM ARGUMENT...` has fork_server.py run a command in its place.

It uses only modules that are built in, so that it starts at once.
"""

import _socket
import marshal
import posix
import sys

STREAMS = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))

server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, STREAMS)])
server.sendall(marshal.dumps((sys.argv[2:], posix.getcwd(), posix.environ)))
code = int(server.recv(16))
if code < 0:
    posix.kill(posix.getpid(), -code)
sys.exit(code)
