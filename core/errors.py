"""Errors that reach the user as a message, never as a traceback."""

import difflib
import errno
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


class TrainbedError(Exception):
    """Base of every expected failure."""

    exit_status = 1


class InputError(TrainbedError):
    """A file or argument is wrong."""

    exit_status = 2


class MachineError(TrainbedError):
    """This machine cannot do what was asked."""

    exit_status = 2


class RunError(TrainbedError):
    """A run started and could not go on."""


class SettingError(InputError):
    """A wrong value at a key of the experiment. Whoever read the file adds its name and line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(path, message)
        self.path = path
        self.message = message

    def __str__(self) -> str:
        return self.message


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    options = list(choices)
    nearest = difflib.get_close_matches(str(word).lower(), options, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(options)}."


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def expect(what: str, wanted: object, found: object) -> None:
    """Stop the run when a setting reads back differently from how it was set."""
    if wanted != found:
        raise RunError(f"{what} was set to {wanted} but reads back as {found}")
