"""Castor against its baselines on public traces, over load and slowdown: the tables of docs/cluster-scheduling.md."""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from markdown_table import print_table

from trainbed.schedulers.cluster.baselines import Tiresias
from trainbed.schedulers.cluster.comparing import POLICIES, make_pool, offered_load
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Trace
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.simulator import simulate
from trainbed.schedulers.cluster.world import World
from trainbed.schedulers.traces.loading import load_trace


class Scenario(NamedTuple):
    name: str
    file: str
    profiles: str | None
    gpus: int
    most_jobs: int | None = None


SCENARIOS = (
    Scenario("ElasticFlow 06", "elasticflow/cluster06.csv", "elasticflow", 64),
    Scenario("ElasticFlow 10", "elasticflow/cluster10.csv", "elasticflow", 16),
    Scenario("ElasticFlow 195", "elasticflow/195job.csv", "elasticflow", 64),
    Scenario("Pollux 1", "adaptdl/workload-1.csv", "adaptdl", 64),
    Scenario("Pollux 6", "adaptdl/workload-6.csv", "adaptdl", 64),
    Scenario("Gavel", "gavel/0e4a51.trace", "gavel", 64),
    Scenario("Chronus", "chronus/trace_job_Philly_MIX2.csv", None, 128, most_jobs=2000),
    Scenario("Tiresias", "tiresias/60_job.csv", None, 16),
)
LOADS = 0.5, 1.0, 2.0
HEAVY = 2.0
SLOWDOWNS = 1.2, 1.5, 2.0
# The first threshold in GPU-seconds, and its growth. Tiresias is given the best of these in each case.
TIRESIAS_QUEUES = (3600, 4), (3600, 1e9), (300, 4), (36000, 4)
SHARING = "castor", "castor-pair", "sjf-ffs"
# What Castor adds to the pair rule was chosen on these, at loads of 1 and more.
TUNED_ON = "ElasticFlow 10", "ElasticFlow 195", "Pollux 1", "Chronus"


class Case(NamedTuple):
    trace: str
    load: float
    slowdown: float
    means: dict[str, float]

    def against(self, baseline: str) -> float:
        return self.means["castor"] / self.means[baseline] - 1


def at_load(trace: Trace, pool: Pool, load: float) -> Trace:
    """The same jobs, with their arrivals drawn together or apart."""
    stretch = (offered_load(trace, pool) or load) / load
    return replace(trace, jobs=tuple(replace(job, arrival=job.arrival * stretch) for job in trace.jobs))


def mean_jct(trace: Trace, pool: Pool, policy: Policy, slowdown: float = 1.0) -> float:
    schedule = simulate(trace.jobs, [pool], World(assumed_slowdown=slowdown), policy)
    assert schedule.mean_jct_s is not None
    return schedule.mean_jct_s


def study(scenario: Scenario, data: Path) -> list[Case]:
    profiles = data / "throughput" / scenario.profiles if scenario.profiles else None
    whole = load_trace(data / "traces" / scenario.file, profiles)
    pool, cases = make_pool(whole, scenario.gpus), []
    for load in LOADS:
        trace = at_load(replace(whole, jobs=whole.jobs[: scenario.most_jobs]), pool, load)
        alone = {name: mean_jct(trace, pool, POLICIES[name]()) for name in ("fifo", "sjf")}
        alone["tiresias"] = min(mean_jct(trace, pool, Tiresias(*queues)) for queues in TIRESIAS_QUEUES)
        alone["floor"] = fmean(job.iterations / job.rate(pool.gpu_type, job.gpus) for job in trace.jobs)
        for slowdown in SLOWDOWNS:
            shared = {name: mean_jct(trace, pool, POLICIES[name](), slowdown) for name in SHARING}
            cases.append(Case(scenario.name, load, slowdown, alone | shared))
    return cases


def report(cases: list[Case]) -> None:
    baselines = "tiresias", "sjf-ffs", "sjf", "castor-pair", "fifo"
    print("\nCastor's mean JCT against each baseline: the median over the traces, and the traces on which it is higher")
    rows = []
    for load in LOADS:
        for slowdown in SLOWDOWNS:
            changes = [[c.against(b) for c in cases if (c.load, c.slowdown) == (load, slowdown)] for b in baselines]
            rows.append((load, slowdown, *(f"{median(c):+.0%} ({sum(x > 0 for x in c)})" for c in changes)))
    print_table(("Load", "Slowdown", *baselines), rows)
    print(f"\nAt load {HEAVY:g}, for slowdowns {' / '.join(map(str, SLOWDOWNS))}")
    heavy = {s.name: [c for c in cases if (c.trace, c.load) == (s.name, HEAVY)] for s in SCENARIOS}
    print_table(
        ("Trace", "Castor's mean JCT, h", *(f"against {b}, %" for b in baselines[:4]), "floor, %"),
        (
            (
                name if name in TUNED_ON else f"{name} (held out)",
                " / ".join(f"{c.means['castor'] / 3600:.3g}" for c in own),
                *(" / ".join(f"{100 * c.against(b):+.0f}" for c in own) for b in baselines[:4]),
                f"{100 * (own[0].means['floor'] / own[0].means['tiresias'] - 1):+.0f}",
            )
            for name, own in heavy.items()
        ),
    )
    print()
    for label, tuned in ("tuned on", True), ("held out", False):
        gains = [c.against("castor-pair") for c in cases if (c.trace in TUNED_ON and c.load >= 1) == tuned]
        print(
            f"Against castor-pair in the {len(gains)} cases {label}: median {median(gains):+.1%}, "
            f"from {min(gains):+.1%} to {max(gains):+.1%}, higher in {sum(gain > 0 for gain in gains)}."
        )
    for baseline in baselines:
        worst = max(cases, key=lambda case: case.against(baseline))
        print(
            f"Worst against {baseline}: {worst.against(baseline):+.0%} ({worst.trace}, {worst.load}, {worst.slowdown})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="has traces/ and throughput/")
    data = parser.parse_args().data
    report([case for scenario in SCENARIOS for case in study(scenario, data)])
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
