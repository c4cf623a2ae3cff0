"""The client's side of a session: joins this process's standard streams to a program inside the network."""

import errno
import fcntl
import itertools
import os
import pwd
import queue
import select
import signal
import stat
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Connection
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.system.sudo import sudo_user
from trainbed.testbed.live.protocol import Command, Data, Ended, Notice, Prompt, Request, Resized, Stream
from trainbed.testbed.live.session import write_all

_CHUNK, _WINDOW = 1 << 16, 8


def client_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if user := sudo_user():
        with suppress(KeyError):
            account = pwd.getpwuid(user.uid)
            environment |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    return environment


def run_session(address: Path, purpose: Command | Stream | Prompt, environment: dict[str, str]) -> Ended:
    """Raises BrokenPipeError if whatever reads standard output has gone."""
    has_input = not isinstance(purpose, Stream)
    on_terminal = has_input and all(map(os.isatty, (0, 1, 2))) and _in_foreground()
    try:
        network = Client(str(address), "AF_UNIX")
    except OSError:
        return Ended(1, cut_short=True)
    with network, ExitStack() as stack:
        # A queue, because a signal's handler must not write in the middle of another message.
        outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        room = threading.Semaphore(_WINDOW)
        outbox.put(Request(purpose, os.getcwd(), environment, sudo_user(), _size() if on_terminal else None))
        threading.Thread(target=_send, args=(outbox, network), daemon=True).start()
        if on_terminal:
            stack.enter_context(_raw_terminal())
            stack.callback(signal.signal, signal.SIGWINCH, signal.getsignal(signal.SIGWINCH))
            signal.signal(signal.SIGWINCH, lambda *_: outbox.put(_size()))
        stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, _interrupter(outbox))
        if has_input and (not os.isatty(0) or _has_keyboard(purpose)):
            threading.Thread(target=_read_input, args=(outbox, room), daemon=True).start()
        else:
            outbox.put(Data(0, b""))
        return _receive(network, room)


def _has_keyboard(purpose: Command | Stream | Prompt) -> bool:
    """A command whose output goes down a pipe leaves it to the pager there."""
    is_prompt = not isinstance(purpose, Command) or len(purpose.words) <= 1
    return _in_foreground() and (is_prompt or not stat.S_ISFIFO(os.fstat(1).st_mode))


def _interrupter(outbox: "queue.SimpleQueue[object]") -> "signal._HANDLER":
    """Ctrl-C goes to the program, which may want to sum up. A third one stops waiting for it."""
    presses = itertools.count(1)

    def interrupt(*_: object) -> None:
        if next(presses) >= 3:
            raise KeyboardInterrupt
        outbox.put(Notice.INTERRUPT)

    return interrupt


def _receive(network: Connection, room: threading.Semaphore) -> Ended:
    poller = select.poll()
    poller.register(network, select.POLLIN)
    poller.register(1, 0)  # which still tells of errors
    while True:
        if dict(poller.poll()).get(1):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        try:
            message = network.recv()
        except (EOFError, OSError):
            return Ended(1, cut_short=True)
        if isinstance(message, Ended):
            return message
        if message is Notice.TAKEN:
            room.release()
            continue
        try:
            write_all(message.descriptor, message.content)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise RunError(f"cannot write the output: {error.strerror}.") from None


def _send(outbox: "queue.SimpleQueue[object]", network: Connection) -> None:
    with suppress(OSError):
        while True:
            network.send(outbox.get())


def _read_input(outbox: "queue.SimpleQueue[object]", room: threading.Semaphore) -> None:
    with suppress(OSError):
        for content in iter(partial(os.read, 0, _CHUNK), b""):
            room.acquire()
            outbox.put(Data(0, content))
    outbox.put(Data(0, b""))


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # not our controlling terminal, so no job control applies
        return True


def _size() -> Resized:
    return Resized(fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Keys go straight to the terminal inside the network, which does the editing."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)
