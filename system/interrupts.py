"""Stopping a command by a signal, with time to save what it has."""

import signal
import time
from types import FrameType

_SAVING_S = 15

_latest: tuple[str, float] | None = None  # the signal's name, and when it came


def interrupt_on(*signals: signal.Signals) -> None:
    """These raise KeyboardInterrupt with their name. One soon after another is ignored, as it would cut the saving."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        global _latest
        if not _latest or time.monotonic() - _latest[1] > _SAVING_S:
            _latest = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name, time.monotonic()
            raise_if_stopped()

    for number in signals:
        signal.signal(number, interrupt)


def stop_cause() -> str | None:
    return _latest[0] if _latest else None


def raise_if_stopped() -> None:
    """For long loops, since Python drops an exception that a signal raises in a destructor."""
    if cause := stop_cause():
        raise KeyboardInterrupt(cause)
