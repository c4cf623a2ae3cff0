"""What a run left in its folder, read without the experiment's own code."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from trainbed.core import layout
from trainbed.core.paths import cable_marks
from trainbed.report.charts.data import Array
from trainbed.report.folder.format import MEASURED, Summary
from trainbed.report.frames import read_frame
from trainbed.report.schedule import Schedule

Columns = dict[str, Array]
Pair = tuple[str, int, int]  # a job, and the ranks of one direction of a connection


@dataclass(frozen=True)
class Link:
    """One direction of a cable, as the run began."""

    rate: float
    mtu: int
    buffer: int
    ecn: int


def is_host(node: str) -> bool:
    return node.startswith("h")


class Recording:
    def __init__(self, folder: Path, summary: Summary) -> None:
        self.summary, self.schedule = summary, Schedule(folder, summary)
        self.jobs = self.schedule.jobs
        self.steps = read_frame(folder, layout.STEPS)
        self.predicted_steps = read_frame(folder, layout.PREDICTED_STEPS)
        self.flows = read_frame(folder, layout.FLOWS)
        self.decisions = read_frame(folder, layout.DECISIONS).sort_values("time_s", kind="stable")
        self.threshold_changes = self.decisions[self.decisions.kind == "SetThreshold"]
        self.paths = read_frame(folder, layout.PATHS)
        self.events = read_frame(folder, layout.EVENTS).sort_values("time_s", kind="stable")
        self.sockets = dict(_grouped(read_frame(folder, layout.SOCKETS), ["job", "source", "target"]))
        self.queues: dict[str, dict[int, Columns]] = {}
        for (port, queue), samples in _grouped(read_frame(folder, layout.QUEUES), ["port", "queue"]):
            if samples["bytes"][-1] or samples["backlog_bytes"].any():
                self.queues.setdefault(port, {})[int(queue)] = samples
        cables = list(read_frame(folder, layout.LINKS).itertuples())
        self.cables = [(cable.a, cable.b) for cable in cables]
        self.links = {
            port: Link(cable.rate_bit_s, cable.mtu, cable.buffer_bytes, cable.ecn_bytes)
            for cable, mark in zip(cables, cable_marks(self.cables), strict=True)
            for port in (f"{cable.a}:{cable.b}{mark}", f"{cable.b}:{cable.a}{mark}")
        }

    @cached_property
    def cable_of(self) -> dict[str, str]:
        """By port, its link's name in events.csv."""
        ports = list(self.links)
        return {port: ports[index - index % 2] for index, port in enumerate(ports)}

    @cached_property
    def routes(self) -> dict[Pair, list[tuple[float, str]]]:
        """Each connection's paths, with the time from which it took each."""
        routes = {(row.job, row.source, row.target): [(0.0, row.path)] for row in self.paths.itertuples()}
        moves = self.decisions[self.decisions.kind == "SetPath"], self.events[self.events.kind == "reroute"]
        for move in sorted((row for rows in moves for row in rows.itertuples()), key=lambda row: row.time_s):
            routes.setdefault((move.job, int(move.source), int(move.target)), []).append((move.time_s, move.value))
        return routes

    def queue_total(self, port: str, counter: str) -> float:
        """Over the port's queues, at the end of the run."""
        return float(sum(samples[counter][-1] for samples in self.queues[port].values()))

    def rates(self, port: str) -> list[tuple[float, float]]:
        """What the port could send, from each time on: nothing while its link is down."""
        rate, is_up = self.links[port].rate, True
        history = [(0.0, rate)]
        for time, kind, subject, value in self._link_events:
            if subject == (port if kind == "rate" else self.cable_of[port]):
                rate, is_up = (float(value), is_up) if kind == "rate" else (rate, kind == "up")
                history.append((time, rate * is_up))
        return history

    @cached_property
    def _link_events(self) -> list[tuple[float, str, str, str]]:
        rows = self.events[self.events.kind.isin(["rate", "down", "up"]) & (self.events.time_s <= self.end)]
        return [(row.time_s, row.kind, row.subject, row.value) for row in rows.itertuples()]

    @cached_property
    def end(self) -> float:
        """When the jobs were done, or the last that is known of a run that was cut short."""
        samples = list(self.sockets.values())
        if self.summary["status"] not in MEASURED or not samples:
            samples += [queue for queues in self.queues.values() for queue in queues.values()]
        ends = [self.steps.end_s.to_numpy().max(initial=0), *(columns["time_s"][-1] for columns in samples)]
        if any(map(self.schedule.ran_out_of_time, self.jobs)):
            return self.schedule.duration
        return float(min(max(ends), self.schedule.duration))

    def iteration_times(self, job: str) -> Array:
        times = self.summary["jobs"][job]["iteration_s"]
        if not times and self.summary["status"] not in MEASURED and job in self._reported_ends:
            # A killed run wrote no summary of them.
            return np.diff(self._reported_ends[job], prepend=self.schedule.start(job))
        return np.array(times, dtype=float)

    @cached_property
    def _reported_ends(self) -> dict[str, Array]:
        """Of the iterations that all of a job's ranks finished."""
        ends = {}
        for job, rows in self.steps[self.steps.kind == "iteration"].groupby("job"):
            reports = rows[rows.end_s <= self.schedule.duration].groupby("iteration").end_s
            ends[job] = reports.max()[reports.size() == len(self.jobs[job]["hosts"])].to_numpy()
        return ends

    def iteration_ends(self, job: str) -> Array:
        return np.asarray(self.schedule.start(job) + self.iteration_times(job).cumsum())

    def host(self, job: str, rank: int) -> str:
        return str(self.jobs[job]["hosts"][rank]) if job in self.jobs else f"rank {rank}"


def _grouped(frame: DataFrame, keys: list[str]) -> Iterator[tuple[Any, Columns]]:
    """As plain arrays, since there may be thousands of groups."""
    columns = {column: frame[column].to_numpy(dtype=float) for column in frame if column not in keys}
    for key, rows in frame.groupby(keys).indices.items():
        yield key, {name: values[rows] for name, values in columns.items()}
