"""The output of Slurm's `sacct`, parsable or in fixed-width columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from trainbed.core.errors import InputError
from trainbed.core.user_tables import Row, find_columns, find_table
from trainbed.schedulers.cluster.defaults import gpu_name
from trainbed.schedulers.traces.dates import with_iso_dates
from trainbed.schedulers.traces.entries import (
    Entry,
    Reading,
    UnusableRowError,
    is_date,
    jobs_phrase,
    moment,
    some,
    span,
)

SACCT = "sacct -a -X -P -S 2026-01-01 -o JobID,JobName,Submit,Elapsed,State,AllocTRES"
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
_MARKS = {
    "id": _COLUMNS["name"],
    "slurm": ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES", "AllocCPUS", "ExitCode"),
    "ours": ("gpus", "num_gpu", "num_gpus"),
}
_RULE = re.compile(r"^ *-{2,}(?: +-+)+ *$", re.MULTILINE)
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING", "PD", "R", "S", "RQ", "RS")
_NO_TIME = ("unknown", "none")
# Not gres/gpumem or gres/gpuutil. The second form is AllocGRES's.
_GPUS = re.compile(r"(?:gres/)?gpu(?::([^=:]+))?[=:](\d{1,9})(?:\(.*)?")
_CUT_SHORT = "sacct cut {} short; run it with -P"


def read_sacct(name: str, text: str) -> Reading | None:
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
        "Time limits and dependencies are not used, and a change to or from summer time is not seen."
    )
    reading = Reading("sacct", None, notes=[note])
    if "Submit" not in places:
        reading.notes.append("There is no Submit column, so jobs arrive when they started, with their wait left out.")
    if not {"State", "End"} & set(places):
        reading.notes.append("There is no State or End column, so jobs that were still running count as finished.")
    reading.add(with_iso_dates(rows, ("Submit", "Start", "End")), _entry)
    _use_one_gpu_type(reading)
    return reading


def _use_one_gpu_type(reading: Reading) -> None:
    """Converting by assumed speeds would change durations that were observed."""
    types = Counter(entry.gpu for entry in reading.entries if entry.gpu)
    if types:
        reading.gpu = types.most_common(1)[0][0]
    if others := [entry.gpu for entry in reading.entries if entry.gpu not in (None, reading.gpu)]:
        reading.notes.append(
            f"{jobs_phrase(len(others))} ran on {some(filter(None, others))}, but count as taking the same time on "
            f"{reading.gpu}, the commonest type. Export each partition alone (sacct -r) to keep types apart."
        )
    reading.entries = [entry._replace(gpu=None) for entry in reading.entries]


def _are_headings(headings: list[str]) -> bool:
    found = find_columns(headings, _MARKS)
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


def _entry(row: Row) -> Entry:
    cells = row.cells
    if "." in cells["name"]:
        raise UnusableRowError("it is a step of a job, not a job")
    if cells["name"].endswith("+"):
        raise UnusableRowError(_CUT_SHORT.format("JobID, which may be a step's,"), cells["name"])
    state = cells.get("State", "").upper()
    if state in _UNFINISHED or cells.get("End", "").lower() in _NO_TIME:
        raise UnusableRowError("it had not finished", state)
    if cells.get("Start", "").lower() in _NO_TIME or (not cells["AllocTRES"] and "CANCEL" in state):
        raise UnusableRowError("it never started", state)
    gpus, gpu = _gpus(cells["AllocTRES"])
    arrival = _date(row, "Submit" if "Submit" in cells else "Start")
    return Entry(row.place, cells["name"], arrival, gpus, cells.get("JobName", ""), _elapsed(row), gpu=gpu)


def _date(row: Row, column: str) -> float:
    """Also seconds since 1970, from SLURM_TIME_FORMAT=%s. A smaller number is a date that a spreadsheet rewrote."""
    cell = row.cells[column]
    if not is_date(cell) and not (cell.isdigit() and len(cell) >= 9):
        raise UnusableRowError(f"{column} is not a date like 2026-01-31T09:00:00", cell)
    return moment(row, column)


def _elapsed(row: Row) -> float:
    if "Elapsed" not in row.cells:
        seconds = _date(row, "End") - _date(row, "Start")
    elif short := re.fullmatch(r"(\d\d):(\d\d)", row.cells["Elapsed"]):
        seconds = 60 * int(short[1]) + int(short[2])
    else:
        seconds = span(row, "Elapsed", may_be_zero=True)
    if seconds <= 0:
        raise UnusableRowError("it ran for no time")
    return seconds


def _gpus(resources: str) -> tuple[int, str | None]:
    """`gres/gpu=4,gres/gpu:a100=4` is four GPUs, not eight."""
    matches = filter(None, (_GPUS.fullmatch(item.strip()) for item in resources.lower().split(",")))
    counts = {match[1]: int(match[2]) for match in matches}
    total = counts.pop(None, None)
    if total is None and resources.endswith("+"):
        raise UnusableRowError(_CUT_SHORT.format("AllocTRES"), resources)
    if not (gpus := total or sum(counts.values())):
        raise UnusableRowError("it had no GPUs")
    return gpus, gpu_name(max(counts, key=counts.__getitem__)) if counts else None
