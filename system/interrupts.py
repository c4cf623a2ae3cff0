"""Stopping a command by a signal, with time to save what it has."""

import signal
from types import FrameType
from typing import NoReturn


def interrupt_on(*signals: signal.Signals) -> None:
    """The first of these raises KeyboardInterrupt with its name. Later ones must not cut the saving short."""

    def interrupt(number: int, frame: FrameType | None) -> NoReturn:
        for other in signals:
            signal.signal(other, signal.SIG_IGN)
        raise KeyboardInterrupt("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)

    for number in signals:
        signal.signal(number, interrupt)
