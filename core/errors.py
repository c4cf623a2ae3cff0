"""Errors that reach the user as a message, never as a traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from trainbed.core.spelling import intended
from trainbed.core.wording import first_few

KeyPath = tuple[str | int, ...]

_LONGEST_WORD, _LONGEST_LINE, _LONGEST_MESSAGE = 300, 1200, 6000  # characters
_MOST_CHOICES = 50


class TrainbedError(Exception):
    """Base of every expected failure."""

    exit_status = 1


class InputError(TrainbedError):
    """A file or argument is wrong."""

    exit_status = 2

    def __str__(self) -> str:
        return abridged(super().__str__())


class MachineError(TrainbedError):
    """This machine cannot do what was asked."""

    exit_status = 2


class RunError(TrainbedError):
    """A run started and could not go on."""


class Interrupted(KeyboardInterrupt):
    """A run, a comparison or a sweep was stopped from outside. Its result holds what had been measured."""

    def __init__(self, result: Any) -> None:
        super().__init__("stopped before the end")
        self.result = result


class SettingError(InputError):
    """A wrong value at a key of the experiment. Whoever read the file adds its name and line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(path, message)
        self.path = path
        self.message = message

    def __str__(self) -> str:
        return abridged(self.message)


@contextmanager
def blamed_on(*key: str | int) -> Iterator[None]:
    """Gives an error from a file, or from a part of the experiment, the key at which the user can mend it."""
    try:
        yield
    except SettingError as error:
        raise SettingError((*key, *error.path), error.message) from None
    except InputError as error:
        raise SettingError(key, str(error)) from None


def abridged(message: str) -> str:
    """A message may quote a value of any size. Its place comes first and its remedy last, so the middle can go."""
    message = re.sub(r"\S+", lambda word: _without_middle(word[0], _LONGEST_WORD), message)
    lines = [_without_middle(line, _LONGEST_LINE) for line in message.split("\n")]
    return _without_middle("\n".join(lines), _LONGEST_MESSAGE)


def _without_middle(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    kept = longest // 3
    return f"{text[:kept]}[...]{text[-kept:]}"


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice of which the word is a misspelling, or else lists them."""
    options = list(choices)
    meant = intended(str(word), options)
    if meant is not None:
        return f"Did you mean '{meant}'?"
    return f"Choose from: {first_few(options, _MOST_CHOICES)}."


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def expect(what: str, wanted: object, found: object) -> None:
    """Stop the run when a setting reads back differently from how it was set."""
    if wanted != found:
        raise RunError(f"{what} was set to {wanted} but reads back as {found}")
