"""A client's session, inside the network: runs its program on pipes or a terminal, and relays them to the client."""

import fcntl
import os
import signal
import sys
import termios
import threading
import traceback
from collections.abc import Callable, Container
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import NoReturn

from trainbed.core.errors import TrainbedError
from trainbed.system.libc import pidfd_open
from trainbed.testbed.live.protocol import Data, Ended, Notice, Resized

GRACE_S = 2  # between a hang-up and the kill
_CHUNK = 1 << 16
_LAST_CHUNKS = 16  # a daemon that the program left may write for ever


class Session:
    """Needs a process of its own. SIGTERM to that ends the session."""

    def __init__(self, client: Connection, terminal: Resized | None, main: Callable[[], None]) -> None:
        self._client, self._terminal, self._cut_short = client, terminal, False
        self._is_over = False
        self._sending = threading.Lock()
        self._inputs: SimpleQueue[bytes] = SimpleQueue()
        if terminal:
            self._input, theirs = os.openpty()
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, terminal.size)
            streams, self._outputs = [theirs] * 3, {self._input: 1}
        else:
            stdin, self._input = os.pipe()
            output, stdout = os.pipe()
            errors, stderr = os.pipe()
            streams, self._outputs = [stdin, stdout, stderr], {output: 1, errors: 2}
        self._pid = os.fork()
        if not self._pid:
            for ours in {self._input, *self._outputs, client.fileno()}:
                os.close(ours)
            _run(main, streams, bool(terminal))
        for theirs in set(streams):
            os.close(theirs)

    def relay(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._hang_up(cut_short=True))
        for task in self._listen, self._feed:
            threading.Thread(target=task, daemon=True).start()
        exited = pidfd_open(self._pid)
        while True:
            ready = wait([exited, *self._outputs])
            if exited in ready:
                break
            self._forward(ready)
        for _ in range(_LAST_CHUNKS):
            self._forward(wait(list(self._outputs), 0))
        if self._cut_short:
            self._signal(signal.SIGKILL)
        self._is_over = True  # what it left in the background outlives the client's leaving
        _, status = os.waitpid(self._pid, 0)
        code = os.waitstatus_to_exitcode(status)
        self._send(Ended(code if code >= 0 else 128 - code, self._cut_short))

    def _forward(self, ready: Container[object]) -> None:
        for output in [output for output in self._outputs if output in ready]:
            try:
                content = os.read(output, _CHUNK)
            except OSError:  # how a terminal says that its other end is closed
                content = b""
            if content:
                self._send(Data(self._outputs[output], content))
            else:
                del self._outputs[output]

    def _send(self, message: Data | Ended | Notice) -> None:
        with self._sending, suppress(OSError):  # the listener notices that the client has gone
            self._client.send(message)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                match self._client.recv():
                    case Data(_, content):
                        self._inputs.put(content)
                    case Resized(size):
                        fcntl.ioctl(self._input, termios.TIOCSWINSZ, size)
                    case Notice.INTERRUPT:
                        self._signal(signal.SIGINT)
        self._hang_up(cut_short=False)

    def _feed(self) -> None:
        """Apart from the listener, which must hear Ctrl-C while a program leaves its input unread."""
        with suppress(OSError):
            while content := self._inputs.get():
                write_all(self._input, content)
                self._send(Notice.TAKEN)
            if not self._terminal:
                os.close(self._input)

    def _hang_up(self, cut_short: bool) -> None:
        self._cut_short |= cut_short
        self._signal(signal.SIGHUP)
        threading.Timer(GRACE_S, self._signal, [signal.SIGKILL]).start()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if not self._is_over:
                os.killpg(self._pid, number)


def write_all(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


def _run(main: Callable[[], None], streams: list[int], on_terminal: bool) -> NoReturn:
    status = 1
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        if on_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would have left it ignored
        sys.stdin = open(0, errors="replace", closefd=False)  # noqa: SIM115
        main()
        status = 0
    except TrainbedError as error:
        print(f"trainbed: {error}", file=sys.stderr)
        status = error.exit_status
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)
