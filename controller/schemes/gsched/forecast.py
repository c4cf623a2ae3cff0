"""What strict priority will do to jobs that share links, as a fluid. Jobs are always given from the first rank down."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from trainbed.controller.schemes.traffic import LinkNumber

Needs = Mapping[str, Mapping[LinkNumber, float]]  # the seconds that each job has yet to spend on each link

_TRICKLE = 0.1  # a job with less than this share of its own speed is stopped
_INSTANT = 1e-9  # more than rounding can add to a time


class Outlook(NamedTuple):
    share: float  # of the speed that it would have alone, now
    wait: float  # until it moves
    soon: float  # its largest share within the horizon


class PriorityOrder:
    """The jobs in order of rank. Each has a share of what those before it leave. One that is not active takes none."""

    def __init__(self, needs: Needs, active: Collection[str]) -> None:
        self._needs, self.active = dict(needs), active
        self.shares: dict[str, float] = dict.fromkeys(needs, 0)
        self._times_alone: dict[str, float] = {}
        self._left_free: dict[str, dict[LinkNumber, float]] = {}  # of each link of a job that moves
        self._filled: dict[str, list[LinkNumber]] = {}  # those of which it leaves nothing
        self._stopped_at: dict[str, LinkNumber | None] = dict.fromkeys(needs)  # a link that it last found full
        self._share_out(None)

    def time_alone(self, job: str) -> float:
        if job not in self._times_alone:
            self._times_alone[job] = max(self._needs[job].values())
        return self._times_alone[job]

    def remove(self, job: str) -> None:
        del self.shares[job]
        self._share_out(set(self._needs.pop(job)))

    def _share_out(self, changed: set[LinkNumber] | None) -> None:
        """Only a job on a link that has `changed` can have a new share. None stands for all links."""
        free: dict[LinkNumber, float] = {}
        full: set[LinkNumber] = set()
        stopped_at = self._stopped_at
        for job, times in self._needs.items():
            if stopped_at[job] in full:
                continue
            if changed is None or not changed.isdisjoint(times):
                before = self.shares[job]
                if full.isdisjoint(times):
                    stopped_at[job] = None
                    self._serve(job, free)
                else:
                    stopped_at[job] = next(filter(full.__contains__, times))
                    self.shares[job] = 0
                    self._left_free.pop(job, None)
                if changed is not None and self.shares[job] != before:
                    changed.update(times)
            if job in self._left_free:
                free.update(self._left_free[job])
                full.update(self._filled[job])

    def _serve(self, job: str, free: Mapping[LinkNumber, float]) -> None:
        times, longest, share = self._needs[job], self.time_alone(job), 1.0
        for link in times:
            if link in free and free[link] * longest / times[link] < share:
                share = free[link] * longest / times[link]
        self.shares[job] = share
        if job in self.active:
            left_free, filled = {}, []
            for link, time in times.items():
                left = free.get(link, 1.0) - share * time / longest
                left_free[link] = left
                if left <= 0.0:
                    filled.append(link)
            self._left_free[job], self._filled[job] = left_free, filled


def forecast(
    order: PriorityOrder, horizon: float, longest_waits: Mapping[str, float] | None = None
) -> tuple[dict[str, Outlook], dict[str, float]]:
    """Each job's outlook if no other begins, and when each active one ends, as far as that holds up another.

    With `longest_waits` it stops after the first end beyond the horizon, once each of those jobs has moved or waited
    that long. A wait that it has not seen out is given as infinite. The jobs that end are taken out of the order.
    """
    now, current, first = 0.0, order.shares, dict(order.shares)
    waits, soon = dict.fromkeys(first, math.inf), dict(first)
    left: dict[str, float] = {}  # of each active job that has moved: the time that it would take alone
    ends: dict[str, float] = {}
    end_beyond = math.inf
    while True:
        moving = {job: share for job, share in current.items() if share}
        for job, share in moving.items():
            if share > _TRICKLE and now < waits[job]:
                waits[job] = now
            if now <= horizon and share > soon[job]:
                soon[job] = share
            if job in order.active and job not in left:
                left[job] = order.time_alone(job)
        if all(share > 1 - 1e-9 for share in current.values()):
            break
        step, done = min([(left[job] / share, job) for job, share in moving.items() if job in left])
        now += step
        if now > end_beyond + _INSTANT and _all_waits_known(longest_waits, waits, now):
            break
        if now > horizon + _INSTANT:
            end_beyond = min(end_beyond, now)
        ends[done] = now
        left |= {job: max(left[job] - step * share, 0) for job, share in moving.items() if job in left}
        order.remove(done)
    return {job: Outlook(first[job], waits[job], soon[job]) for job in first}, ends


def _all_waits_known(longest_waits: Mapping[str, float] | None, waits: Mapping[str, float], now: float) -> bool:
    if longest_waits is None:
        return False
    return all(waits[job] < math.inf or now > longest + _INSTANT for job, longest in longest_waits.items())


def pack(needs: Needs, sending: Collection[str], floors: Mapping[str, int]) -> dict[str, int]:
    """For each job, the first queue from its floor on that is below all sending jobs which outrank it on a link."""
    queues: dict[str, int] = {}
    below: dict[LinkNumber, int] = {}
    for job, times in needs.items():
        queue = floors.get(job, 0)
        for link in times:
            if link in below and below[link] > queue:
                queue = below[link]
        queues[job] = queue
        if job in sending:
            for link in times:
                below[link] = queue + 1
    return queues
