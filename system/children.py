"""Forked parts of a run, which say why when they fail."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainbed.core.errors import TrainbedError, is_out_of_space
from trainbed.system.mailbox import Mailbox
from trainbed.system.messages import Failed

REPORTED = 70  # the exit status of a child that has posted its reason

_identity: tuple[str, Mailbox] | None = None


def fork_child(name: str, log: Path, supervisor: Mailbox, main: Callable[[], None]) -> int:
    """Run `main` in a new process with its output in `log`. It is meant to run until it is killed."""
    if pid := os.fork():
        return pid
    global _identity
    _identity = name, supervisor
    threading.excepthook = lambda failure: give_up(failure.exc_value or RuntimeError())
    try:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(output, 1)
        os.dup2(output, 2)
        main()
    except BaseException as error:
        give_up(error)
    os._exit(0)


def give_up(error: BaseException) -> NoReturn:
    """End this child from any of its threads."""
    try:
        if _identity:
            name, supervisor = _identity
            supervisor.post(Failed(f"{name} failed: {explain(error)}"))
    finally:
        os._exit(REPORTED)


def explain(error: BaseException) -> str:
    """An expected failure's message. Anything else also leaves its traceback in the log."""
    if isinstance(error, TrainbedError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"memory ran out ({error})." if str(error) else "memory ran out."
    with suppress(OSError):
        traceback.print_exception(error, file=sys.stderr)
    if is_out_of_space(error):
        return f"the disk that holds the results or the run's state was full ({error})."
    return f"{type(error).__name__}: {str(error)[:2000]} (the traceback is in logs/)"
