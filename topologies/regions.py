"""Round trips between cloud regions: the shipped table's, or a user's."""

from collections import defaultdict
from pathlib import Path
from statistics import median

from trainbed.core.errors import InputError, suggest
from trainbed.core.spelling import with_decimal_point
from trainbed.core.units import MILLISECOND, SECOND, parse_time
from trainbed.core.user_tables import Row, read_user_table

SHIPPED = Path(__file__).with_name("regions.csv")
_COLUMNS = {
    "source": ("source", "src_region", "src", "from"),
    "target": ("target", "dst_region", "destination", "dst", "to"),
    "rtt": ("rtt_ms", "round_trip_ms", "min_rtt", "min_rtt_ms", "avg_rtt", "avg_rtt_ms"),  # an average has queues in it
    "source tier": ("src_tier",),
    "target tier": ("dst_tier",),
}
_TIERS = ("source tier", "target tier")
_LONGEST = 4 * SECOND


class RoundTrips:
    def __init__(self, file: Path = SHIPPED) -> None:
        self._name = "the built-in table" if file == SHIPPED else str(file)
        self._rows: dict[frozenset[str], list[Row]] = defaultdict(list)
        for row in read_user_table(file, _COLUMNS, optional=_TIERS, most=("rtt", _LONGEST / MILLISECOND)):
            self._rows[frozenset(row.cells[end].lower() for end in ("source", "target"))].append(row)
        self._regions = sorted({region for pair in self._rows for region in pair if region})
        if not self._regions:
            raise InputError(f"{self._name} has no rows. Add one for each pair of regions.")

    def find(self, name: str) -> str:
        """The cloud may be left out where that is clear: us-east-1."""
        wanted = name.strip().lower()
        if wanted in self._regions:
            return wanted
        found = [region for region in self._regions if region.partition(":")[2] == wanted]
        if len(found) != 1:
            raise InputError(f"{self._name} has no region '{name}'. {suggest(name, found or self._regions)}")
        return found[0]

    def between(self, a: str, b: str) -> int:
        """The median of the pair's rows in either direction; of the premium tier's, if it has tiers."""
        rows = [row for row in self._rows.get(frozenset((a, b)), ()) if row.cells["rtt"]]
        if not rows:
            raise InputError(
                f"{self._name} has no round trip between {a} and {b}. Give that link a `delay` in `links`."
            )
        premium = [row for row in rows if all(row.cells.get(tier, "").lower() == "premium" for tier in _TIERS)]
        return round(median(map(_round_trip, premium or rows)))


def _round_trip(row: Row) -> int:
    text = row.quantity("rtt")
    try:
        time = parse_time(text if text[-1].isalpha() else f"{with_decimal_point(text)}ms")
    except ValueError as error:
        cause = str(error).partition(". ")[0].replace(f"{text}ms", text)
        raise row.error("the round trip", f"{cause}. Write milliseconds, as in 30.5.") from None
    if time > _LONGEST:
        raise row.error("the round trip", f"'{text}' is over 4 s. Give milliseconds.")
    return time
