"""What a client and the server of a live network say to each other, over one connection for each session."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from trainbed.system.sudo import User

LIVE = "The network is up"  # the phase of a shell that takes clients


class Command(NamedTuple):
    """Its first word may name the node to run on."""

    words: tuple[str, ...]


class Stream(NamedTuple):
    target: str
    duration: int | None
    length: int | None  # None is the experiment's
    limit: int | None


@dataclass(frozen=True)
class Prompt:
    pass


class Resized(NamedTuple):
    size: bytes  # a struct winsize


class Request(NamedTuple):
    """A client's first message."""

    purpose: Command | Stream | Prompt
    folder: str
    environment: dict[str, str]
    user: User | None  # whoever typed sudo
    terminal: Resized | None


class Data(NamedTuple):
    """For standard input, output or error. Empty input is its end."""

    descriptor: int
    content: bytes


class Notice(Enum):
    INTERRUPT = auto()
    TAKEN = auto()  # to the client: a piece of its input has been written, so it may send another


class Ended(NamedTuple):
    status: int
    cut_short: bool = False  # by the end of the network
