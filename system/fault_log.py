"""The rows of events.csv, which the supervisor and the controller both write."""

import time

from trainbed.core.layout import EVENTS
from trainbed.core.units import format_seconds
from trainbed.system.messages import Rows


def happened(
    origin: int,
    kind: str,
    subject: str = "",
    value: object = "",
    planned: int | None = None,
    pair: tuple[str, int, int] | None = None,
    elapsed: int | None = None,
) -> Rows:
    """Call it once the change has been made and read back, or give the time at which it was."""
    elapsed = time.monotonic_ns() - origin if elapsed is None else elapsed
    times = format_seconds(elapsed), "" if planned is None else format_seconds(planned)
    return Rows(EVENTS, [(*times, kind, subject, value, *(pair or ("", "", "")))])
