"""What a client and the server of a live network say to each other, over one connection for each session."""

from dataclasses import dataclass, field
from enum import Enum, auto

from trainbed.system.sudo import User

LIVE = "The network is up"  # the phase of a shell that takes clients


@dataclass(frozen=True)
class Command:
    """Its first word may name the node to run on."""

    words: tuple[str, ...]


@dataclass(frozen=True)
class Stream:
    target: str
    duration: int | None
    length: int | None  # None is the experiment's
    limit: int | None


@dataclass(frozen=True)
class Prompt:
    pass


@dataclass(frozen=True)
class Resized:
    size: bytes  # a struct winsize


@dataclass(frozen=True)
class Request:
    """A client's first message."""

    purpose: Command | Stream | Prompt
    folder: str = "/"
    environment: dict[str, str] = field(default_factory=dict)
    user: User | None = None  # whoever typed sudo
    terminal: Resized | None = None


@dataclass(frozen=True)
class Data:
    """For standard input, output or error. Empty input is its end."""

    descriptor: int
    content: bytes


class Notice(Enum):
    INTERRUPT = auto()
    TAKEN = auto()  # to the client: a piece of its input has been written, so it may send another


@dataclass(frozen=True)
class Ended:
    status: int
    cut_short: bool = False  # by the end of the network
