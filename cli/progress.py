"""The progress display, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bars

from trainbed.core.progress import Progress

_SECONDS_BETWEEN_LINES = 10


class _Phase:
    def __init__(self, name: str) -> None:
        self.name, self.began = name, time.monotonic()

    def describe(self, done: float | None) -> str:
        if done is None:
            return ""
        elapsed = time.monotonic() - self.began
        if done < 0.02 or elapsed < 1:
            return f"{done:.0%}"
        minutes, seconds = divmod(round(elapsed * (1 - done) / done), 60)
        return f"{done:.0%}, about {minutes}:{seconds:02} left"


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A live bar on a terminal; elsewhere a line for each phase, and one now and then within it."""
    console, phase, last_line = Console(stderr=True), _Phase(""), 0.0
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[state]}")
    with Bars(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal) as bars:
        task = bars.add_task("", total=None, state="", visible=False)

        def show(name: str, done: float | None) -> None:
            nonlocal phase, task, last_line
            if name != phase.name:
                bars.remove_task(task)
                phase, last_line = _Phase(name), -_SECONDS_BETWEEN_LINES
                task = bars.add_task(name, total=None, state="")
            state = phase.describe(done)
            bars.update(task, total=None if done is None else 1, completed=done, state=state)
            if not console.is_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                print(f"{name}: {state}" if state else name, file=sys.stderr, flush=True)
                last_line = time.monotonic()

        yield show
