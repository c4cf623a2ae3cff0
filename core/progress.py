"""How long work tells its caller where it stands."""

from collections.abc import Callable

# Called with the name of the phase, and the share of it that is done (None when that is unknown).
Progress = Callable[[str, float | None], None]


def no_progress(phase: str, done: float | None) -> None:
    """Report to nobody."""
