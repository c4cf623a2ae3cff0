"""What a run's report says of its `events`: when each took effect, and how long it stalled each job."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from trainbed.core.paths import port_names
from trainbed.core.units import SECOND
from trainbed.experiment.report.charts import Mark
from trainbed.experiment.report.page import Cell, Table, counted, milliseconds
from trainbed.experiment.report.recording import Columns, Recording
from trainbed.experiment.summary import MEASURED
from trainbed.model.faults import Fault

_MOST_STALLS = 200


class Stall(NamedTuple):
    """In seconds. It has no length if the job was moved in time, and no end if it never recovered."""

    job: str
    link: str
    down: float
    start: float
    end: float


def _happenings(run: Recording) -> list[tuple[Any, str]]:
    """The experiment's own events, each with its description. Of a rate's two rows, the later."""
    latest = {}
    for row in run.events.dropna(subset="planned_s").itertuples():
        value = float(row.value or 0) * (SECOND if row.kind == "delay" else 1)
        fault = Fault(row.planned_s, row.kind, run.cable_of.get(row.subject, row.subject), value)
        latest[fault] = row, fault.describe()
    return list(latest.values())


def marks(run: Recording) -> list[Mark]:
    """Events of one time share a mark."""
    found: dict[float, Mark] = {}
    for row, text in _happenings(run):
        first = found.get(row.planned_s)
        found[row.planned_s] = Mark(first.time, f"{first.text}; {text}") if first else Mark(1000 * row.time_s, text)
    return list(found.values())


def stalls(run: Recording) -> list[Stall]:
    """For each link that went down, the jobs that had a path over it, with their connections' longest wait."""
    found = []
    for event in run.events[run.events.kind == "down"].itertuples():
        later = run.events[(run.events.kind == "up") & (run.events.subject == event.subject)].time_s
        up = min(later[later > event.time_s], default=math.inf)
        by_job: dict[str, list[tuple[float, float]]] = {}
        for (job, source, target), samples in run.sockets.items():
            routes = (run.routes.get(pair, []) for pair in ((job, source, target), (job, target, source)))
            ports = (port for route in routes for path in _during(route, event.time_s, up) for port in port_names(path))
            if event.subject in map(run.cable_of.get, ports):
                waits = by_job.setdefault(job, [(event.time_s, event.time_s)])
                waits += _waits(samples, event.time_s, up)
        for job, waits in by_job.items():
            found.append(Stall(job, event.subject, event.time_s, *max(waits, key=lambda wait: wait[1] - wait[0])))
    return found


def _during(route: list[tuple[float, str]], start: float, end: float) -> Iterator[list[str]]:
    for (since, path), (until, _) in zip(route, [*route[1:], (math.inf, "")], strict=False):
        if since < end and until > start:
            yield path.split()


def _waits(samples: Columns, down: float, up: float) -> Iterator[tuple[float, float]]:
    """Spans that began in the outage, in which data was out, none was acknowledged, and TCP had to send again."""
    times, again = samples["time_s"], samples["retransmits"]
    advances = np.flatnonzero(np.diff(samples["bytes_acked"]) > 0) + 1
    for first, last in zip([0, *advances], [*advances, len(times)], strict=True):
        waiting = first + np.flatnonzero(samples["unacked_segments"][first:last] > 0)
        end = times[last] if last < len(times) else math.inf
        if (
            len(waiting)
            and times[waiting[0]] < up
            and end > down
            and again[min(last, len(times) - 1)] > again[waiting[0]]
        ):
            yield max(float(times[waiting[0]]), down), float(end)


def event_table(run: Recording) -> Table:
    rows, happenings = [], _happenings(run)
    moves = run.events[run.events.kind == "reroute"]
    changes = [row.planned_s for row, _ in happenings if row.kind in ("down", "up")]
    for row, text in happenings:
        until = min((time for time in changes if time > row.planned_s), default=math.inf)
        own = moves[moves.time_s.between(row.time_s, until)].drop_duplicates(["job", "source", "target"])
        moved = "-"
        if len(own) and row.kind in ("down", "up"):
            moved = f"{counted(len(own), 'path')}, from {1000 * own.time_s.min():.3f} ms"
        rows.append([f"{1000 * row.time_s:.3f}", text, moved])
    note = "Dotted lines mark them in the figures. events.csv has each port status and each new path."
    return Table(["Time ms", "Event", "Rerouted"], rows, range(1), note)


def stall_table(run: Recording) -> Table:
    rows: list[list[Cell | str]] = []
    found = stalls(run)
    for job, link, down, start, end in found[:_MOST_STALLS]:
        length = min(end, run.end) - start
        span = [1000 * max(start - length, 0), 1000 * min(end + length, run.end)]
        figures: list[Cell | str] = ["0", "-"]
        if end == math.inf:
            figures = [Cell(f"over {milliseconds(length, 3)}", warns=True), "not in this run"]
        elif length > 0:
            figures = [Cell(milliseconds(length, 3), action={"job": job, "span": span}), milliseconds(end)]
        elif run.summary["status"] not in MEASURED and not (run.iteration_ends(job) > down).any():
            figures = ["-", "not in this run"]
        rows.append([job, f"{link} down at {milliseconds(down)} ms", *figures])
    note = (
        "For each job with a path over the link: the longest that one of its connections had data out and none "
        "acknowledged, as exact as the samples of sockets.csv. TCP's climb back to full rate comes after it."
    )
    note += f" The first {len(rows)} of {len(found)} are listed." * (len(rows) < len(found))
    return Table(["Job", "Outage", "Stalled ms", "Recovered at ms"], rows, range(2, 4), note)
