"""Deadlines met by CADDS and its baselines on public traces, over load and budget. All simulated.

python benchmarks/broker_study.py [--data ../shared/data] [--held-out]
"""

import argparse
import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from broker_bound import upper_bound
from markdown_table import print_table

from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import POLICIES, run_broker
from trainbed.schedulers.broker.clusters_file import DEFAULT_CLUSTERS, read_market
from trainbed.schedulers.broker.market import Market
from trainbed.schedulers.broker.planning import due
from trainbed.schedulers.broker.request import with_deadlines
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.traces.loading import load_trace

JOBS = 200  # the first of each trace
TRACES = {
    "195job": ("elasticflow/195job.csv", "elasticflow"),
    "cluster06": ("elasticflow/cluster06.csv", "elasticflow"),
    "Chronus": ("chronus/trace_job_Philly_MIX2.csv", None),
    "Pollux": ("adaptdl/workload-1.csv", "adaptdl"),
    "Gavel": ("gavel/0e4a51.trace", "gavel"),
}
HELD_OUT = {
    "cluster10": ("elasticflow/cluster10.csv", "elasticflow"),
    "Pollux 6": ("adaptdl/workload-6.csv", "adaptdl"),
    "Tiresias": ("tiresias/60_job.csv", None),
}
LOADS = (0.5, 4)  # GPU-time asked for, over GPU-time on offer while jobs arrive
SHARES = (0.1, 0.5, 1.0)  # of what `elasticflow` spends without a limit; the first is the tight budget
OWN_SHARE = 0.8  # of the job as asked, at the mean price of its GPU type
PRICE_BLIND = ("fifo", "edf", "fastest", "elasticflow")


def azure_market(data: Path, folder: Path) -> Market:
    """Gavel's three GPU types at Azure's spot prices. The split into clusters is assumed."""
    prices = (data / "prices/azure").resolve()
    lines = ["clusters:"]
    for gpu, instance in ("V100", "NC24s v3"), ("P100", "NC24s v2"), ("K80", "NC24"):
        price = f"{{table: {prices}/us_east.csv, column: {instance}, instances: {prices}/instance_mapping.csv}}"
        lines.append(f"  - {{name: {gpu}, region: us-east, gpus: [{{type: {gpu}, count: 32, price: {price}}}]}}")
    (folder / "azure.yaml").write_text("\n".join(lines))
    return read_market(folder / "azure.yaml")


def at_load(jobs: list[Job], market: Market, load: float) -> list[Job]:
    offered = sum(pool.gpus for pool in market.pools) * jobs[-1].arrival
    factor = sum(job.gpus * job.duration for job in jobs) / offered / load
    return [replace(j, arrival=j.arrival * factor, deadline=j.arrival * (factor - 1) + due(j)) for j in jobs]


def with_own_budgets(jobs: list[Job], market: Market) -> list[Job]:
    hourly = fmean(prices.mean(0, 86400) for pool, prices in market.prices.items() if pool.gpu_type == jobs[0].gpu)
    return [replace(job, budget=OWN_SHARE * hourly * job.gpus * job.duration / 3600) for job in jobs]


class Case(NamedTuple):
    trace: str
    load: float
    budget: str
    jobs: list[Job]
    terms: Terms


def play(case: Case, policy: str) -> tuple[int, float]:
    """The deadlines met, and the dollars spent."""
    run = run_broker(case.jobs, policy, case.terms)
    return run.on_time, run.schedule.cost


def cases(data: Path, traces: Mapping[str, tuple[str, str | None]]) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        azure = azure_market(data, Path(folder))
    for name, (file, profiles) in traces.items():
        market = azure if name == "Gavel" else read_market(DEFAULT_CLUSTERS)
        trace = load_trace(data / "traces" / file, data / "throughput" / profiles if profiles else None)
        for load in LOADS:
            jobs = at_load(with_deadlines(trace.jobs[:JOBS]), market, load)
            free = Case(f"{name} ({len(jobs)})", load, "none", jobs, Terms(market))
            yield free
            spent = play(free, "elasticflow")[1]
            for share in SHARES:
                yield free._replace(budget=f"{share:.0%}", terms=Terms(market, share * spent))
            yield free._replace(budget="own", jobs=with_own_budgets(jobs, market))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--held-out", action="store_true", help="the traces that CADDS was not tuned on")
    options = parser.parse_args()
    rows, losses = [], []
    gains: dict[str, list[tuple[float, float, float]]] = {}
    for case in cases(options.data, HELD_OUT if options.held_out else TRACES):
        met = {policy: play(case, policy)[0] for policy in POLICIES}
        bound = upper_bound(case.jobs, case.terms.market, case.terms.budget)
        assert max(met.values()) <= bound, f"{met} beats the bound of {bound} in {case[:3]}"
        ours, blind = met["cadds"], max(met[p] for p in PRICE_BLIND)
        gain, most = (count / blind - 1 if blind else math.inf for count in (ours, bound))
        gains.setdefault(case.budget, []).append((gain, most, ours / bound if bound else 1))
        if ours < (best := max(met.values())):
            losses.append(f"{case.trace}, load {case.load}, budget {case.budget}: {ours} against {best}")
        rows.append((*case[:3], bound, *met.values(), f"{gain:+.0%}", f"{most:+.0%}"))
        print(*rows[-1], flush=True)
    print_table(("Trace (jobs)", "load", "budget", "bound", *POLICIES, "gain", "bound's gain"), rows)
    print_table(
        ("Budget", "least gain", "median", "most", "bound's median", "share of bound"),
        ((budget, *summary(each)) for budget, each in gains.items()),
    )
    print(f"\nFewer than some baseline in {len(losses)} of {len(rows)}:", *losses, sep="\n- ")


def summary(figures: list[tuple[float, float, float]]) -> tuple[str, ...]:
    gains, most, shares = zip(*figures, strict=True)
    spread = (f"{pick(gains):+.0%}" for pick in (min, median, max))
    return *spread, f"{median(most):+.0%}", f"{fmean(shares):.0%}"


if __name__ == "__main__":
    main()
