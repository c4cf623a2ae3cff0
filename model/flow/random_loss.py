"""What random loss costs a job beyond its windows: TCP's timers, and the chance of when losses fall."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from trainbed.core.units import MILLISECOND
from trainbed.model.flow.state import Stream
from trainbed.model.flow.window import Route

_TICKS = 1.5 * MILLISECOND  # the kernel rounds the round trip up to a tick, and its timers fire up to one late
_MOST_DOUBLINGS = 13
# The share of losses in mid-transfer that cost as much as a timeout, and its rise with the loss rate, as windows
# shrink and repairs are lost too. Both are set by runs on packets.
_COSTLY, _MORE_COSTLY = 0.05, 3
_NOTABLE_CHANCE = 0.05  # of any loss at all


@dataclass(frozen=True)
class LossError:
    """How far a run can be from the prediction, in nanoseconds of the job's time."""

    loss: float  # the rate on its worst path
    left_out: float  # the mean cost of the timeouts that the model does not follow
    deviation: float  # of one seed from the mean of all


class _Conditions(NamedTuple):
    route: Route
    control: str
    connections: int


class Losses:
    """Of one job. A tail is a packet with none behind it, whose loss only a timer reveals."""

    def __init__(self, rto_min: int, uses_gloo: bool) -> None:
        # The model cannot tell which of gloo's messages are soon followed by others.
        self._rto_min, self._follows_tails = rto_min, not uses_gloo
        self._bytes: Counter[_Conditions] = Counter()
        self._tails: Counter[_Conditions] = Counter()
        self._lost_tails = 0.0

    def count(self, stream: Stream, size: int, tails: int = 0) -> None:
        if stream.window.route.loss:
            conditions = _Conditions(stream.window.route, stream.control, stream.connections)
            self._bytes[conditions] += size
            self._tails[conditions] += tails

    def delay_of_tail(self, stream: Stream) -> int:
        """Tails are lost evenly spaced, at their mean rate."""
        route = stream.window.route
        self.count(stream, 0, tails=1)
        before = self._lost_tails
        self._lost_tails += route.loss
        is_lost = math.floor(self._lost_tails + 0.5) > math.floor(before + 0.5)
        return round(self._timeout(route)) if is_lost and self._follows_tails else 0

    def error(self, span: float) -> LossError:
        """For a job that lasted `span`. Losses are a Poisson process, so their costs' squares sum to the variance."""
        worst = left_out = variance = expected = 0.0
        for conditions, size in self._bytes.items():
            route, timeout = conditions.route, self._timeout(conditions.route)
            losses, lost_tails = size / route.segment * route.loss, self._tails[conditions] * route.loss
            left_out += losses * min(_COSTLY + _MORE_COSTLY * route.loss, 1) * timeout
            left_out += 0 if self._follows_tails else lost_tails * timeout
            variance += lost_tails * timeout**2 + losses * _cost_of_a_cut(conditions, span / max(losses, 1)) ** 2
            expected += losses + lost_tails
            worst = max(worst, route.loss)
        return LossError(worst, left_out, math.sqrt(variance) if expected >= _NOTABLE_CHANCE else 0)

    def _timeout(self, route: Route) -> float:
        """The mean time until a lost packet is sent again and gets through. The timer doubles at each further loss."""
        first = route.round_trip + self._rto_min + _TICKS
        return first * sum((2 * route.loss) ** again for again in range(_MOST_DOUBLINGS))


def _cost_of_a_cut(conditions: _Conditions, between_losses: float) -> float:
    """A halved window regains a segment a round trip, and leaves a quarter of its path idle on average meanwhile.

    Where the next loss comes first, the rate goes as the inverse square root of their number.
    """
    if conditions.control == "bbr":
        return 0
    round_trips = conditions.route.filled_by / conditions.route.segment / conditions.connections / 2
    return min(round_trips * conditions.route.round_trip / 4 / conditions.connections, between_losses / 2)
