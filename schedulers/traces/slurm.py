"""The output of Slurm's `sacct`, parsable or in fixed-width columns."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trainbed.core.dates import date_order, lacks_zone, timestamp
from trainbed.core.errors import InputError
from trainbed.core.user_tables import Row, find_columns, find_table
from trainbed.core.wording import counted
from trainbed.schedulers.cluster.defaults import gpu_name
from trainbed.schedulers.traces.entries import Entry, ParsedTrace, UnusableRowError, date, few_names, span

SACCT = "SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S 2026-01-01 -o JobID,JobName,Submit,Elapsed,State,AllocTRES"
_COLUMNS = {
    "name": ("JobID", "JobIDRaw"),
    "JobName": ("JobName",),
    "Submit": ("Submit", "Eligible"),
    "Start": ("Start",),
    "End": ("End",),
    "Elapsed": ("ElapsedRaw", "Elapsed"),
    "State": ("State",),
    "AllocTRES": ("AllocTRES", "AllocGRES", "ReqTRES"),
}
_TELLTALE_COLUMNS = {
    "id": _COLUMNS["name"],
    "slurm": ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES", "AllocCPUS", "ExitCode"),
    "ours": ("gpus", "num_gpu", "num_gpus"),
}
_RULE = re.compile(r"^ *-{2,}(?: +-+)+ *$", re.MULTILINE)
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "PD", "R", "S")
_CONTINUED = ("REQUEUED", "RESIZING", "RQ", "RS")  # this part of the job is over, and another row has the next
_NO_TIME = ("unknown", "none")
# Not gres/gpumem or gres/gpuutil. The second form is AllocGRES's.
_GPUS = re.compile(r"(?:gres/)?gpu(?::(?P<type>[^=:]+))?[=:](?P<count>\d{1,9})(?:\(.*)?")
_CUT_SHORT = "sacct cut {} short; run it with -P"
_NO_GPUS = "it had no GPUs"
# One for each of the usual rules of summer time. Only the local date and hour of a change matter, not the UTC offset.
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


def read_sacct(name: str, text: str) -> ParsedTrace | None:
    found = _fixed_width(name, text) or _parsable(name, text)
    if found is None:
        return None
    places, rows = found
    needs = {
        "Submit": {"Submit", "Start"} & set(places),
        "Elapsed": "Elapsed" in places or {"Start", "End"} <= set(places),
        "AllocTRES": "AllocTRES" in places,
    }
    if missing := [column for column, present in needs.items() if not present]:
        raise InputError(f"{name}: this sacct output lacks {' and '.join(missing)}. Make it with: {SACCT}")
    note = (
        "Each Slurm job runs for its elapsed time, even if it failed or was cancelled. Its name is taken as its model. "
        "Time limits and dependencies are not used."
    )
    parsed = ParsedTrace("sacct", None, notes=[note])
    if "Submit" not in places:
        parsed.notes.append("There is no Submit column, so jobs arrive when they started, with their wait left out.")
    if not {"State", "End"} & set(places):
        parsed.notes.append("There is no State or End column, so jobs that were still running count as finished.")
    rows = list(rows)
    order = date_order(rows, ("Submit", "Start", "End"))
    zone: tzinfo = UTC
    if any(lacks_zone(row.cells[_arrival_column(row)], order) for row in rows):
        zone, note = _local_zone(rows, order)
        parsed.notes.append(note)
    parsed.add(rows, lambda row: _entry(row, order, zone))
    _check_gpus_are_accounted(name, parsed)
    _note_continued(rows, parsed)
    _use_one_gpu_type(parsed)
    return parsed


def _local_zone(rows: Sequence[Row], order: str) -> tuple[tzinfo, str]:
    """The zone of sacct's dates, which do not name it, and a note that says how it was found."""
    # Only TZ: the machine's own zone would make one trace give different results on different machines.
    named = _zone(os.environ.get("TZ", "").removeprefix(":"))
    # A job that ran through a change is an hour off. So may a suspended one be, but then no zone explains it.
    off = [row for row in rows if _clock_error(row, order, UTC) == _HOUR]
    zones = filter(None, (named, *map(_zone, _ZONES))) if off else ()
    explained = {zone: sum(_clock_error(row, order, zone) == 0 for row in off) for zone in zones}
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


def _clock_error(row: Row, order: str, zone: tzinfo) -> float | None:
    """How far a job's elapsed time is from that between its dates, if those are in this zone."""
    try:
        start, end = (timestamp(date(row, column, order), zone) for column in ("Start", "End"))
        return abs(end - start - _elapsed(row, order, zone))
    except (KeyError, UnusableRowError):
        return None


def _check_gpus_are_accounted(name: str, parsed: ParsedTrace) -> None:
    without = sum(row.reason == _NO_GPUS for row in parsed.skipped)
    if without and not parsed.entries:
        raise InputError(
            f"{name}: no GPUs are listed for any of its {counted(without, 'job')} that ran. Slurm records them only "
            "if slurm.conf has AccountingStorageTRES=gres/gpu. See with: scontrol show config | grep "
            "AccountingStorageTRES. If that lacks it, ask your administrator, or write the jobs as a CSV."
        )


def _note_continued(rows: Sequence[Row], parsed: ParsedTrace) -> None:
    used = {entry.place for entry in parsed.entries}
    continued = sum(row.place in used and row.cells.get("State", "").upper() in _CONTINUED for row in rows)
    if continued:
        parsed.notes.append(
            f"{counted(continued, 'job')} held GPUs until being requeued or resized. Each run is a job of its own."
        )


def _use_one_gpu_type(parsed: ParsedTrace) -> None:
    """Converting by assumed speeds would change durations that were observed."""
    types = Counter(entry.gpu for entry in parsed.entries if entry.gpu)
    if types:
        parsed.gpu = max(types, key=types.__getitem__)
    else:
        parsed.notes.append("Slurm records a GPU's type only if AccountingStorageTRES lists it, as in gres/gpu:a100.")
    others = [entry.gpu for entry in parsed.entries if entry.gpu and entry.gpu != parsed.gpu]
    if others:
        parsed.notes.append(
            f"{counted(len(others), 'job')} ran on {few_names(others)}, but count as taking the same time on "
            f"{parsed.gpu}, the commonest type. Export each partition alone (sacct -r) to keep types apart."
        )
    parsed.entries = [entry._replace(gpu=None) for entry in parsed.entries]


def _are_headings(headings: list[str]) -> bool:
    found = find_columns(headings, _TELLTALE_COLUMNS)
    return "id" in found and "slurm" in found and "ours" not in found


def _parsable(name: str, text: str) -> tuple[Mapping[str, int], Iterable[Row]] | None:
    table = find_table(name, text, _are_headings)
    if table is None:
        return None
    places = table.find(_COLUMNS)
    # sacct quotes nothing, so a quote in a job's name is only that. A spreadsheet that saved it again does quote.
    quoted = table.delimiter != "|" or text.startswith('"')
    return places, table.rows(places, quoted=quoted, names=("name", "JobName"))


def _fixed_width(name: str, text: str) -> tuple[Mapping[str, int], Iterable[Row]] | None:
    rule = _RULE.search(text[:20_000])
    above = text.count("\n", 0, rule.start()) if rule else 0
    if not rule or not above:
        return None
    lines = text.split("\n")
    spans = [slice(*dashes.span()) for dashes in re.finditer("-+", rule[0])]
    headings = [lines[above - 1][columns].strip() for columns in spans]
    if not _are_headings(headings):
        return None
    places = find_columns(headings, _COLUMNS)

    def rows() -> Iterator[Row]:
        for number, line in enumerate(lines[above + 1 :], above + 2):
            if line.strip() and line not in (lines[above - 1], lines[above]):
                shifted = any(line[columns.stop : columns.stop + 1].strip() for columns in spans)
                cells = {key: line[spans[index]].strip() for key, index in places.items()}
                yield Row(f"{name}:{number}", cells, "it does not line up with the headings" if shifted else "")

    return places, rows()


def _entry(row: Row, order: str, zone: tzinfo) -> Entry:
    cells = row.cells
    if "." in cells["name"]:
        raise UnusableRowError(row, "it is a step of a job, not a job")
    if cells["name"].endswith("+"):
        raise UnusableRowError(row, _CUT_SHORT.format("JobID, which may be a step's,"), cells["name"])
    state = cells.get("State", "").upper()
    if state in _UNFINISHED or cells.get("End", "").lower() in _NO_TIME:
        raise UnusableRowError(row, "it had not finished", state)
    if cells.get("Start", "").lower() in _NO_TIME or (not cells["AllocTRES"] and "CANCEL" in state):
        raise UnusableRowError(row, "it never started", state)
    gpus, gpu = _gpus(row)
    arrival = _time(row, _arrival_column(row), order, zone)
    return Entry(row.place, cells["name"], arrival, gpus, cells.get("JobName", ""), _elapsed(row, order, zone), gpu=gpu)


def _arrival_column(row: Row) -> str:
    return "Submit" if "Submit" in row.cells else "Start"


def _time(row: Row, column: str, order: str, zone: tzinfo) -> float:
    """SLURM_TIME_FORMAT=%s gives seconds since 1970. A smaller number is a date that a spreadsheet rewrote."""
    cell = row.cells[column]
    if cell.isdigit() and len(cell) >= 9:
        return span(row, column, may_be_zero=True)
    return timestamp(date(row, column, order), zone)


def _elapsed(row: Row, order: str, zone: tzinfo) -> float:
    if "Elapsed" not in row.cells:
        seconds = _time(row, "End", order, zone) - _time(row, "Start", order, zone)
    elif short := re.fullmatch(r"(?P<minutes>\d\d):(?P<seconds>\d\d)", row.cells["Elapsed"]):
        seconds = 60 * int(short["minutes"]) + int(short["seconds"])
    else:
        seconds = span(row, "Elapsed", may_be_zero=True)
    if seconds <= 0:
        raise UnusableRowError(row, "it ran for no time")
    return seconds


def _gpus(row: Row) -> tuple[int, str | None]:
    """Their number and commonest type. `gres/gpu=4,gres/gpu:a100=4` is four GPUs, not eight."""
    resources = row.cells["AllocTRES"]
    matches = (_GPUS.fullmatch(item.strip()) for item in resources.lower().split(","))
    counts = {match["type"]: int(match["count"]) for match in matches if match}
    total = counts.pop(None, None)
    if total is None and resources.endswith("+"):
        raise UnusableRowError(row, _CUT_SHORT.format("AllocTRES"), resources)
    gpus = total or sum(counts.values())
    if not gpus:
        raise UnusableRowError(row, _NO_GPUS)
    return gpus, gpu_name(max(counts, key=counts.__getitem__)) if counts else None
