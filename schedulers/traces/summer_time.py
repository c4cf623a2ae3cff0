"""The time zone of sacct's dates, which are local and do not name it."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trainbed.core.dates import timestamp

# One for each of the usual rules. Only the local date and hour of a change matter, and not the distance from UTC.
_ZONES = (
    "America/New_York",
    "Europe/Berlin",
    "Europe/London",
    "Europe/Helsinki",
    "Australia/Sydney",
    "Pacific/Auckland",
    "Asia/Jerusalem",
    "America/Santiago",
    "Africa/Cairo",
)
_HOUR = 3600


class Interval(NamedTuple):
    """A job's start and end by the local clock, and the seconds that really passed."""

    start: datetime
    end: datetime
    elapsed: float


def local_zone(intervals: Iterable[Interval]) -> tuple[tzinfo, str]:
    """The zone, and a note that says how it was found."""
    # Only TZ: the machine's own zone would make one trace give different results on different machines.
    named = _zone(os.environ.get("TZ", "").removeprefix(":"))
    # A job that ran through a change is an hour off. So may a suspended one be, but then no zone explains it.
    off = [job for job in intervals if abs((job.end - job.start).total_seconds() - job.elapsed) == _HOUR]
    zones = filter(None, (named, *map(_zone, _ZONES))) if off else ()
    explained = {
        zone: sum(timestamp(job.end, zone) - timestamp(job.start, zone) == job.elapsed for job in off) for zone in zones
    }
    if any(explained.values()):
        shown = max(explained, key=explained.__getitem__)
        return shown, f"Jobs' elapsed times show a change of summer time, so dates are read as in {shown.key}."
    if named:
        return named, f"Dates are read as in {named.key}, the zone that the variable TZ names."
    return UTC, (
        "The dates name no time zone, so a change of summer time would shift later arrivals by an hour. Run sacct "
        "with SLURM_TIME_FORMAT=%s, or Trainbed with the cluster's zone, as in TZ=Europe/Berlin."
    )


def _zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
