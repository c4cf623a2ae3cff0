"""What a batch needs from the place where its points run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainbed.studies.batch.admission import Capacity
from trainbed.studies.batch.point import Point

POLL_S = 0.1


class Attempt(Protocol):
    def poll(self) -> bool:
        """True once it is over, and its result folder has a summary."""

    def share_done(self) -> float: ...


@dataclass(frozen=True)
class Pool:
    capacity: Capacity
    # Takes the point, its result folder, and a folder for temporary files. Leaving the block stops the attempt.
    start: Callable[[Point, Path, Path], AbstractContextManager[Attempt]]
    has_workers: Callable[[], bool] = lambda: True
