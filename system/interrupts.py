"""Stopping a command by a signal, with time to save what it has."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SAVING_S = 15
_STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]  # as Windows lacks one

_cause: str | None = None  # the latest signal's name
_caused_at = 0.0
_is_ending = False


def interrupt_on(*signals: signal.Signals) -> None:
    """These raise KeyboardInterrupt with their name. One soon after another is ignored, as it would cut the saving."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        global _cause, _caused_at
        if not _cause or time.monotonic() - _caused_at > _SAVING_S:
            if _is_ending:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            _caused_at = time.monotonic()
            _cause = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
            raise_if_stopped()

    sys.unraisablehook = _report_unless_interrupt
    for number in signals:
        signal.signal(number, interrupt)


def _report_unless_interrupt(dropped: "sys.UnraisableHookArgs") -> None:
    """`raise_if_stopped` makes up for one that was raised in a destructor."""
    if not isinstance(dropped.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(dropped)


def stop_interrupting() -> None:
    """For a process that is on its way out, where nothing would catch the exception. A signal then just ends it."""
    global _is_ending
    _is_ending = True


def stop_cause() -> str | None:
    return _cause


def raise_if_stopped() -> None:
    """For long loops, since Python drops an exception that a signal raises in a destructor."""
    if cause := stop_cause():
        raise KeyboardInterrupt(cause)


@contextmanager
def signals_held() -> Iterator[None]:
    """A signal to stop takes effect once the block has succeeded. Other threads than the main one never get one."""
    held: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    handled = [number for number in _STOPS if is_main and callable(signal.getsignal(number))]
    handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
