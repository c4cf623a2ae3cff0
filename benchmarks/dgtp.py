"""DGTP against its baselines. It prints its tables of docs/schemes.md and docs/accuracy.md, and can resume."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median
from typing import Any

from dgtp_bound import floor_ms
from dgtp_scenarios import ARMS, SCENARIOS, SEEDS, experiment
from markdown_table import print_table

from studies import on_packets
from trainbed.core.documents import Document
from trainbed.experiment.config.loading import interpret
from trainbed.experiment.jobs.gnn.compiling import USUAL_NEEDS
from trainbed.experiment.predict.prediction import predict_plan
from trainbed.model.plan import Plan
from trainbed.report.folder.format import Summary
from trainbed.schedulers.gnn.problem import Resources
from trainbed.workloads.gnn.job import PlacedGnn

Key = tuple[str, str, str, int]  # cluster, graph, arm and seed


def iteration_ms(summary: Summary) -> float:
    return 1000 * float(mean(summary["jobs"]["sage"]["iteration_s"]))


def least_ms(plan: Plan) -> float:
    (job,) = plan.jobs
    assert isinstance(job, PlacedGnn)
    gnn: Any = job.details["gnn"]
    hosts = [(plan.network.nic(name).settings.goodput, Resources(**host["has"])) for name, host in gnn["hosts"].items()]
    return floor_ms(job.sizes, hosts, USUAL_NEEDS)


def print_gains(times: Mapping[Key, float], plans: Mapping[Key, Plan]) -> None:
    rows, gains = [], []
    for scenario in dict.fromkeys(key[:2] for key in times):
        of = {arm: mean(times[(*scenario, arm, seed)] for seed in SEEDS) for arm in ARMS}
        floor = mean(least_ms(plans[(*scenario, "distdgl", seed)]) for seed in SEEDS)
        rows.append((*scenario, *(f"{time:.1f}" for time in (*of.values(), floor))))
        plain, both = of["distdgl"], of["dgtp"]
        # What each part saves, averaged over the two orders in which they could be added.
        placement = (plain - of["placement only"] + of["rates only"] - both) / 2 / plain
        seeds = (1 - times[(*scenario, "dgtp", seed)] / times[(*scenario, "distdgl", seed)] for seed in SEEDS)
        shares = (f"{share:.1%}" for share in (1 - both / plain, placement, 1 - both / plain - placement))
        paced = f"{1 - both / of['distdgl, paced']:.1%}"
        gains.append(
            (*scenario, *shares, ", ".join(f"{gain:.1%}" for gain in seeds), paced, f"{1 - floor / plain:.1%}")
        )
    print_table(("Hosts", "Graph", *ARMS, "floor"), rows)
    headings = "Time saved", "By placement", "By rates", "Each seed", "Saved on paced distdgl", "Most possible"
    print_table(("Hosts", "Graph", *headings), gains)


def print_errors(predicted: Mapping[Key, float], measured: Mapping[Key, float]) -> None:
    rows = []
    for arm in ARMS:
        errors = [predicted[key] / measured[key] - 1 for key in measured if key[2] == arm]
        within = f"{sum(abs(error) <= 0.1 for error in errors)} of {len(errors)}"
        rows.append((arm, within, f"{median(errors):+.1%}", f"{max(errors, key=abs):+.1%}"))
    print_table(("`predict`, for", "Within 10 %", "Median error", "Worst"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cora", type=Path, default=Path("../shared/data/graphs/cora.npz"))
    parser.add_argument("--out", type=Path, default=Path("results/dgtp"))
    parser.add_argument("--predict-only", action="store_true", help="use the flow-level model, and no packets")
    arguments = parser.parse_args()
    if not (has_cora := arguments.cora.exists()):
        print(f"Cora is left out, as there is no {arguments.cora}.")
    runs = {
        (cluster, graph, arm, seed): experiment(cluster, graph, arm, seed, arguments.cora.resolve())
        for seed in SEEDS
        for cluster, graph in SCENARIOS
        if has_cora or graph != "cora"
        for arm in ARMS
    }
    measured = {} if arguments.predict_only else on_packets(runs, arguments.out)
    loaded = {key: interpret(Document(str(key), keys)) for key, keys in runs.items()}
    predicted = {key: iteration_ms(predict_plan(item.plan).summary) for key, item in loaded.items()}
    times = {key: iteration_ms(summary) for key, summary in measured.items()}
    print("Measured on packets, virtual clock:" if times else "Predicted, not measured:")
    print_gains(times or predicted, {key: item.plan for key, item in loaded.items()})
    if times:
        print_errors(predicted, times)


if __name__ == "__main__":
    main()
