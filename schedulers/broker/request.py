"""From what a user asks of `trainbed broker` to its result."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainbed.core.errors import InputError
from trainbed.core.units import parse_span
from trainbed.schedulers.broker.amounts import parse_dollars
from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import POLICIES, BrokerRun, alone, make_policy, run_broker
from trainbed.schedulers.broker.clusters_file import DEFAULT_CLUSTERS, read_market
from trainbed.schedulers.broker.market import Market
from trainbed.schedulers.broker.planning import MOST_CHANGES, MOST_CHANGES_ALONE, sees_more_price_changes
from trainbed.schedulers.broker.quotes import Answer, answer
from trainbed.schedulers.cluster.jobs import Job, Trace
from trainbed.schedulers.cluster.loading import split_policies
from trainbed.schedulers.cluster.unknown_gpus import check_speeds, memory_notes
from trainbed.schedulers.traces.loading import load_trace

USUAL_SLACK = 2.0

Dollars = float | str


@dataclass(frozen=True)
class BrokerResult:
    trace: Trace  # with the deadlines and budgets that were used
    market: Market
    runs: tuple[BrokerRun, ...]  # budget by budget, and policy by policy
    answers: tuple[Answer, ...]  # for a single job, one a budget
    notes: tuple[str, ...]

    @property
    def summary(self) -> dict[str, Any]:
        """What --json prints. The figures at the top are those of the first run."""
        counts = {"simulated": True, "jobs": len(self.trace.jobs), "skipped": len(self.trace.skipped)}
        runs = [run.figures for run in self.runs]
        answers = {"answers": [each.figures for each in self.answers]} if self.answers else {}
        return counts | runs[0] | {"runs": runs, **answers, "notes": list(self.notes)}


def broker(
    trace: str | Path,
    policy: str | Iterable[str] = "cadds",
    *,
    clusters: str | Path | None = None,
    profiles: str | Path | None = None,
    budget: Dollars | Sequence[Dollars | None] | None = None,
    budget_period: str | None = None,
    job_budget: Dollars | None = None,
    deadline: str | None = None,
    job: str | None = None,
) -> BrokerResult:
    """Simulate brokers on a trace, as `trainbed broker` does. Bad input raises InputError."""
    market = read_market(Path(clusters) if clusters else DEFAULT_CLUSTERS)
    names = split_policies(policy, POLICIES)
    for name in names:
        make_policy(name, Terms(market))
    budgets = _budgets(budget)
    period = None if budget_period is None else _option("--budget-period", parse_span, budget_period)
    if period is not None and budgets == [None]:
        raise InputError("--budget-period says how long a shared budget has to last. Add --budget, or leave it out.")
    loaded = load_trace(Path(trace), Path(profiles) if profiles else None)
    chosen = _chosen(loaded, job, trace)
    check_speeds(chosen, sorted({pool.gpu_type for pool in market.pools}))
    jobs = with_deadlines(chosen, deadline)
    if job_budget is not None:
        own = _option("--job-budget", parse_dollars, job_budget)
        jobs = [replace(each, budget=own) for each in jobs]
    runs = tuple(run_broker(jobs, name, Terms(market, each, period)) for each in budgets for name in names)
    answers = tuple(answer(alone(jobs[0], each), market) for each in budgets) if len(jobs) == 1 else ()
    notes = [*loaded.explain_skipped(), *loaded.notes, *_market_notes(market, clusters), *_speed_notes(runs)]
    if answers or "cadds" in names:
        notes += _slot_notes(jobs, market)
    without = sum(each.deadline is None for each in chosen)
    if deadline is None and without:
        notes.append(
            f"{without:,} of {len(jobs):,} jobs have no deadline, and get {USUAL_SLACK:g} times their duration. "
            "--deadline sets every job's."
        )
    return BrokerResult(replace(loaded, jobs=tuple(jobs)), market, runs, answers, tuple(notes))


def with_deadlines(jobs: Iterable[Job], deadline: str | None = None) -> list[Job]:
    """`deadline` replaces every job's: a time after its arrival, or a multiple of its duration such as `1.5x`."""
    if deadline is None:
        return [
            replace(job, deadline=job.arrival + USUAL_SLACK * job.duration) if job.deadline is None else job
            for job in jobs
        ]
    if multiple := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*x", str(deadline).strip().lower()):
        return [replace(job, deadline=job.arrival + float(multiple[1]) * job.duration) for job in jobs]
    seconds = _option("--deadline", parse_span, deadline, " Or give a multiple of the duration, as in '1.5x'.")
    return [replace(job, deadline=job.arrival + seconds) for job in jobs]


def _option(flag: str, parse: Callable[[object], float], value: object, more: str = "") -> float:
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{flag}: {error}{more}") from None


def _budgets(given: Dollars | Sequence[Dollars | None] | None) -> list[float | None]:
    found: list[float | None] = []
    for entry in [given] if isinstance(given, str | int | float | None) else given:
        if re.search(r",0\d", str(entry)) or re.fullmatch(r"\$?\d{1,2},\d{3}(\.\d*)?", str(entry)):
            raise InputError(
                f"--budget: '{entry}' could be one amount or two. Leave the comma out, or repeat --budget for each."
            )
        for part in str(entry).split(","):
            found.append(None if part.strip().lower() == "none" else _option("--budget", parse_dollars, part))
    return list(dict.fromkeys(found)) or [None]


def _chosen(trace: Trace, name: str | None, path: str | Path) -> Sequence[Job]:
    if not trace.jobs:
        raise InputError("\n".join([f"{path}: it has no job that can run.", *trace.explain_skipped()]))
    jobs = [job for job in trace.jobs if name in (None, job.name)]
    if not jobs:
        raise InputError(f"--job: {path} has no job '{name}' that can run. Its first is '{trace.jobs[0].name}'.")
    return jobs


def _market_notes(market: Market, clusters: str | Path | None) -> list[str]:
    notes = []
    if not clusters:
        gpus = sum(pool.gpus for pool in market.pools)
        notes.append(
            f"The {len(market.sites)} clusters, their {gpus} GPUs and their prices are assumed. "
            f"For your own, copy {DEFAULT_CLUSTERS} and pass --clusters."
        )
    return notes + memory_notes(pool.gpu_type for pool in market.pools)


def _slot_notes(jobs: Sequence[Job], market: Market) -> list[str]:
    most = MOST_CHANGES_ALONE if len(jobs) == 1 else MOST_CHANGES
    thinned = sum(sees_more_price_changes(job, market, most) for job in jobs)
    if not thinned:
        return []
    return [
        f"For {thinned:,} of {len(jobs):,} jobs, a cluster's prices change over {most} times before the deadline. "
        f"CADDS follows the first {most // 2} changes and averages over later ones, so a cheaper plan may exist."
    ]


def _speed_notes(runs: Sequence[BrokerRun]) -> list[str]:
    total = assumed = 0.0
    for outcome in (outcome for run in runs for outcome in run.schedule.outcomes):
        for segment in outcome.segments:
            iteration = outcome.job.iteration(segment.gpu_type, len(segment.gpus))
            total += segment.cost
            if iteration is None or iteration.source == "default":
                assumed += segment.cost
    if not assumed:
        return []
    return [f"{assumed / total:.0%} of the spending on GPUs rests on assumed speeds. --profiles gives measured ones."]
