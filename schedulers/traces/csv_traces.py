"""Traces with a row of headings: our own, and those of ElasticFlow, Chronus, Pollux and Tiresias."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from trainbed.core.dates import date_order, is_date, lacks_zone, timestamp
from trainbed.core.errors import InputError
from trainbed.core.spelling import intended
from trainbed.core.units import parse_size
from trainbed.core.user_tables import Row, Table, find_columns, find_table, plain_heading
from trainbed.schedulers.cluster.defaults import gpu_name
from trainbed.schedulers.traces.entries import (
    NOTHING,
    TIME_UNITS,
    Entry,
    ParsedTrace,
    UnusableRowError,
    amount,
    count,
    date,
    span,
)
from trainbed.schedulers.traces.gpu_columns import GPU_COLUMNS, check_is_total, gpu_factors, job_gpus
from trainbed.schedulers.traces.units_rows import has_no_times, unit_below, unit_text, without_units_rows

_TIMES = {
    "arrival": ("arrival", "arrival_time", "submission_time", "submit_time", "submit", "submitted", "time"),
    "duration": ("duration", "runtime", "elapsed"),
    "deadline": ("deadline",),
    "due_in": ("due_in", "relative_deadline"),
}
_COLUMNS = {
    "name": ("job_id", "id", "name", "job", "job_name"),
    **GPU_COLUMNS,
    "iterations": ("iterations", "num_iteration", "num_iterations", "iters", "steps"),
    "model": ("model", "model_name", "application"),
    "batch": ("batch", "batch_size", "global_batch", "global_batch_size"),
    "budget": ("budget", "budget_usd", "budget_dollars"),
    "gpu_type": ("gpu_type", "gpu_model", "gpu_name"),
    "data": ("data", "data_size"),
    "expect_time_list": ("expect_time_list",),
    "best_effort": ("best_effort",),
    "job_type": ("job_type",),
    **{key: [f"{name}_{unit}" for name in names for unit in ("", *TIME_UNITS)] for key, names in _TIMES.items()},
}
_CHRONUS_ONLY = ("expect_time_list", "best_effort", "job_type")
_LENGTHS = ("duration", "iterations")
_DATED = ("arrival", "deadline")
_SAMPLE_ROWS = 1000


class _Format(NamedTuple):
    name: str
    headings: tuple[str, ...]  # that tell it from the others
    gpu: str | None
    note: str
    unit: float = 1
    unused: tuple[str, ...] = ()


_FORMATS = (
    _Format(
        "chronus",
        ("submit_time", "expect_time_list"),
        None,
        "Chronus's times are read as minutes. A soft job's deadline is its first, which earns the full reward; "
        "best-effort jobs have none.",
        60,
        ("user", "interval", "expect_value_list"),
    ),
    _Format(
        "elasticflow",
        ("submission_time", "num_iteration", "model_name", "num_gpu"),
        "A100",
        "ElasticFlow's durations are for A100 GPUs of 40 GiB (A100-40). Its models, batches and deadlines were "
        "generated, not observed.",
    ),
    _Format("pollux", ("time", "application", "num_replicas"), "T4", "Pollux's jobs are for T4 GPUs."),
    _Format(
        "tiresias",
        ("submit_time", "num_gpu", "model_name", "interval"),
        None,
        "Tiresias's times are read as seconds.",
        unused=("interval",),
    ),
)
_OURS = _Format("csv", (), None, "")


def read_csv_trace(name: str, text: str) -> ParsedTrace | None:
    table = find_table(name, text, lambda headings: len(find_columns(headings, _COLUMNS)) >= 3)
    return _Reader(table).read() if table else None


class _Reader:
    """Learns from a table's headings and first rows how its cells are written."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._format = _format_of(table)
        is_chronus = self._format.name == "chronus"
        self._places = table.find({key: _COLUMNS[key] for key in _COLUMNS if is_chronus or key not in _CHRONUS_ONLY})
        self._factors = gpu_factors(table, self._places)
        self._check_columns()

        rows = table.rows(self._places, names=("name", "model", "gpu_type"))
        self._sample = list(islice(rows, _SAMPLE_ROWS))
        self._rows: Iterable[Row] = chain(self._sample, rows)
        self._date_order = ""
        if any(is_date(row.cells["arrival"]) for row in self._sample):
            self._rows = list(self._rows)
            self._date_order = date_order(self._rows, _DATED)

        times = [column for column in _TIMES if column in self._places]
        top = list(takewhile(lambda row: has_no_times(row, times), self._sample))
        self._stated_units = {
            column: self._heading_unit(column) or unit_below(top, column, self._has_bare_numbers(column))
            for column in times
        }
        self._units = {column: unit or self._format.unit for column, unit in self._stated_units.items()}
        self._data_unit = unit_text(top[-1], "data") if top and "data" in self._places else ""
        jobs = self._sample[len(top) :]
        self._has_dates = sum(is_date(row.cells["arrival"]) for row in jobs) > len(jobs) / 2

    def read(self) -> ParsedTrace:
        notes = self._time_notes() if self._format is _OURS else [self._format.note]
        parsed = ParsedTrace(self._format.name, self._format.gpu, notes=notes + self._column_notes())
        parsed.add(without_units_rows(self._rows, self._units), self._entry)
        if self._format is _OURS and not self._stated_units["arrival"]:
            _refuse_spreadsheet_dates(parsed.entries)
        return parsed

    def _check_columns(self) -> None:
        needs = {
            "arrival": "arrival" in self._places,
            "gpus": self._factors,
            "duration or iterations": self._format.name == "pollux" or self._places.keys() & _LENGTHS,
        }
        if missing := [column for column, is_there in needs.items() if not is_there]:
            raise self._table.error(
                f"a trace needs a column for {' and for '.join(missing)}, but has only: "
                f"{', '.join(self._table.headings)[:200]}. Name them as in: name,arrival_s,gpus,duration_s."
            )

    def _heading(self, column: str) -> str:
        return self._table.headings[self._places[column]]

    def _heading_unit(self, column: str) -> float | None:
        heading = plain_heading(self._heading(column))
        endings = (heading.removeprefix(plain_heading(name)) for name in _TIMES[column])
        return next((TIME_UNITS[ending] for ending in endings if ending in TIME_UNITS), None)

    def _has_bare_numbers(self, column: str) -> bool:
        cells = (row.cells[column] for row in self._sample)
        return any(cell.replace(".", "").replace(",", "").isdigit() and not is_date(cell) for cell in cells)

    def _time_notes(self) -> list[str]:
        notes = []
        bare = [column for column, unit in self._stated_units.items() if not unit and self._has_bare_numbers(column)]
        if bare:
            notes.append(f"Numbers with no unit are read as seconds in: {', '.join(bare)}.")
        if any(lacks_zone(row.cells["arrival"], self._date_order) for row in self._sample):
            notes.append(
                "Dates with no time zone are read as UTC. If they are local and span a change of summer time, "
                "give each its offset, as in 2026-01-31T09:00:00+01:00."
            )
        return notes

    def _column_notes(self) -> list[str]:
        notes = []
        if len(self._factors) > 1:
            each, many = map(self._heading, self._factors)
            notes.append(f"A job's GPUs are '{each}' times '{many}'.")
        used = {index for key, index in self._places.items() if key in self._factors or key not in GPU_COLUMNS}
        absent = [key for key in _COLUMNS if key not in self._places and key not in _CHRONUS_ONLY]
        for heading in self._table.other_headings(used):
            if heading.strip().lower() not in self._format.unused:
                meant = intended(heading, absent)
                hint = f" Did you mean '{meant}'?" if meant else ""
                notes.append(f"The column '{heading[:80]}' is not used.{hint}")
        return notes

    def _entry(self, row: Row) -> Entry:
        if self._format is _OURS and self._factors == ("gpus",):
            check_is_total(row, self._table, self._places)
        given = {key for key, cell in row.cells.items() if cell not in NOTHING}
        gpus = job_gpus(row, self._factors)
        arrival = self._time(row, "arrival")
        deadline = self._deadline(row, given, arrival)
        if given.isdisjoint(_LENGTHS) and not row.cells.keys().isdisjoint(_LENGTHS):
            raise UnusableRowError(row, "it has neither a duration nor iterations")
        return Entry(
            row.place,
            row.cells.get("name", ""),
            arrival,
            gpus,
            row.cells.get("model", ""),
            span(row, "duration", self._units["duration"]) if "duration" in given else None,
            amount(row, "iterations") if "iterations" in given else None,
            count(row, "batch") if "batch" in given else None,
            deadline,
            amount(row, "budget", row.cells["budget"].strip("$ "), may_be_zero=True) if "budget" in given else None,
            gpu_name(row.cells["gpu_type"]) if "gpu_type" in given else None,
            _data_bytes(row, self._data_unit) if "data" in given else None,
        )

    def _time(self, row: Row, column: str) -> float:
        cell = row.cells[column]
        is_a_date = is_date(cell)
        if is_a_date:
            seconds = timestamp(date(row, column, self._date_order))
        else:
            seconds = span(row, column, self._units[column], may_be_zero=True)
        if is_a_date != self._has_dates:
            raise UnusableRowError(row, "arrivals and deadlines must be all dates or all numbers", cell)
        return seconds

    def _deadline(self, row: Row, given: set[str], arrival: float) -> float | None:
        if "expect_time_list" in row.cells:
            return _chronus_deadline(row, arrival, self._units["arrival"])
        if "due_in" in given:
            if "deadline" in given:
                raise UnusableRowError(row, "it has both a deadline and due_in; keep one")
            return arrival + span(row, "due_in", self._units["due_in"])
        if "deadline" not in given:
            return None
        deadline = self._time(row, "deadline")
        if deadline < arrival:
            reason = "its deadline is before its arrival; name the column due_in if it counts from arrival"
            raise UnusableRowError(row, reason, row.cells["deadline"])
        return deadline


def _format_of(table: Table) -> _Format:
    plain = set(map(plain_heading, table.headings))
    if {"besteffort", "interval"} <= plain:  # Chronus's even without its deadlines: Tiresias's is in other units
        plain.add("expecttimelist")
    return next((known for known in _FORMATS if plain.issuperset(map(plain_heading, known.headings))), _OURS)


def _refuse_spreadsheet_dates(entries: Sequence[Entry]) -> None:
    """They are days since 1900, here for the years 2000 to 2099."""
    if all(36_526 <= entry.arrival < 73_051 for entry in entries) and any(entry.arrival % 1 for entry in entries):
        raise InputError(
            f"{entries[0].place}: arrivals such as {entries[0].arrival:.5f} could be seconds or a "
            "spreadsheet's dates. Save dates as 2026-01-31 09:00:00, or name the column arrival_s."
        )


def _chronus_deadline(row: Row, arrival: float, unit: float) -> float | None:
    if row.cells.get("job_type", "").lower() == "best":
        return None
    if row.cells.get("best_effort") and amount(row, "best_effort", may_be_zero=True):
        return None
    return arrival + unit * amount(row, "expect_time_list", row.cells["expect_time_list"].split("-")[0])


def _data_bytes(row: Row, unit: str) -> float:
    size = row.quantity("data")
    try:
        return parse_size(size + unit if size[-1].isdigit() else size)
    except ValueError:
        raise UnusableRowError(row, "data is not a size like 20GB", row.cells["data"]) from None
