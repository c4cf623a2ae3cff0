"""Deadlines met by CADDS and its baselines on public traces, over load and budget. All simulated.

python benchmarks/broker_study.py [--data ../shared/data]
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from markdown_table import print_table

from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import POLICIES, BrokerRun, run_broker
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
LOADS = (0.5, 4)  # GPU-time asked for, over GPU-time on offer while jobs arrive
SHARES = (0.1, 0.5, 1.0)  # of what `elasticflow` spends without a limit; the first is the tight budget
OWN_SHARE = 0.8  # of the job as asked, at the mean price of its GPU type
PRICE_BLIND = ("fifo", "edf", "fastest", "elasticflow")
TARGET = 0.59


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


def scenarios(data: Path) -> Iterator[tuple[str, int, float, str, dict[str, BrokerRun]]]:
    with tempfile.TemporaryDirectory() as folder:
        azure = azure_market(data, Path(folder))
    for name, (file, profiles) in TRACES.items():
        market = azure if name == "Gavel" else read_market(DEFAULT_CLUSTERS)
        trace = load_trace(data / "traces" / file, data / "throughput" / profiles if profiles else None)
        for load in LOADS:
            jobs = at_load(with_deadlines(trace.jobs[:JOBS]), market, load)
            free = {policy: run_broker(jobs, policy, Terms(market)) for policy in POLICIES}
            yield name, len(jobs), load, "none", free
            for share in SHARES:
                terms = Terms(market, share * free["elasticflow"].schedule.cost)
                yield name, len(jobs), load, f"{share:.0%}", {p: run_broker(jobs, p, terms) for p in POLICIES}
            own = with_own_budgets(jobs, market)
            yield name, len(jobs), load, "own", {p: run_broker(own, p, Terms(market)) for p in POLICIES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    rows, losses = [], []
    gains: dict[str, list[float]] = {}
    for name, jobs, load, budget, runs in scenarios(parser.parse_args().data):
        met = {policy: run.on_time for policy, run in runs.items()}
        blind, best = max(met[p] for p in PRICE_BLIND), max(met[p] for p in met if p != "cadds")
        gain = met["cadds"] / blind - 1 if blind else math.inf
        gains.setdefault(budget, []).append(gain)
        losses += [f"{name}, load {load}, budget {budget}: {met['cadds']} against {best}"] * (met["cadds"] < best)
        theirs = runs["elasticflow"].schedule.cost
        spent = runs["cadds"].schedule.cost / theirs if theirs else math.inf
        rows.append((f"{name} ({jobs})", load, budget, *met.values(), f"{gain:+.0%}", f"{spent:.0%}"))
        print(*rows[-1], flush=True)
    print_table(("Trace (jobs)", "load", "budget", *POLICIES, "over best price-blind", "spent, of elasticflow's"), rows)
    print_table(
        ("Budget", "least gain", "median", "most", f"cases at {TARGET:.0%} or more"),
        (
            (
                budget,
                *(f"{f(gain):+.0%}" for f in (min, median, max)),
                sum(each >= TARGET for each in gain),
            )
            for budget, gain in gains.items()
        ),
    )
    print(f"\nFewer than some baseline in {len(losses)} of {len(rows)}:", *losses, sep="\n- ")


if __name__ == "__main__":
    main()
