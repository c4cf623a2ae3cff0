"""How far the size-only profiles' model is from real sampling, and how fast graphs are read and sampled.

The model gets what a profile has: a graph's counts, and a locality. docs/accuracy.md has the results.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from markdown_table import print_table

from trainbed.core.progress import no_progress
from trainbed.experiment.jobs.gnn.graph_key import GraphSection
from trainbed.experiment.jobs.gnn.graphs import measure_graph
from trainbed.workloads.gnn.catalogue import Profile
from trainbed.workloads.gnn.files import read_graph
from trainbed.workloads.gnn.measuring import Measured
from trainbed.workloads.gnn.profiles import expect
from trainbed.workloads.gnn.tasks import Role, Sage, Tasks

# The first two have about the mean degrees of ogbn-products and Reddit.
GRAPHS = {
    "100,000 nodes, degree 50": {"nodes": 100_000, "degree": 50, "communities": 48, "mixing": "20%"},
    "20,000 nodes, degree 490": {"nodes": 20_000, "degree": 490, "communities": 8, "mixing": "20%"},
    "100,000 nodes, degree 20, tight communities": {"nodes": 100_000, "degree": 20, "communities": 1000},
}
SAGES = Sage((10, 5), 256, 64), Sage((25, 10), 256, 256), Sage((5, 10, 15), 256, 256)
TASKS = Tasks(stores=4, workers=4, samplers_a_worker=1, servers=1)


def bytes_of(measured: Measured) -> tuple[int, int]:
    """An iteration's bytes to workers, and to samplers from stores other than their home."""
    traffic = measured.traffic
    messages, first = list(traffic.messages()), TASKS.ranks(Role.SAMPLER).start
    remote = [m for m in messages if m.label == "features" and m.source != traffic.homes[m.target - first]]
    return sum(m.mean for m in messages if m.label == "batch"), sum(m.mean for m in remote)


def errors(graph: GraphSection, sage: Sage) -> tuple[float, list[float]]:
    """The sampled locality, and the model's errors: in batches and remote bytes with that, and with its default."""
    sampled = measure_graph(graph, TASKS, sage, 1, 8, no_progress)
    details: dict[str, Any] = sampled.details
    profile = Profile(name="", credit="", **{key: details[key] for key in Profile._fields if key in details})
    modelled = [bytes_of(expect(profile, locality, TASKS, sage)) for locality in (details["locality"], None)]
    return details["locality"], (np.array(modelled) / bytes_of(sampled) - 1).ravel().tolist()


def print_errors(data: Path) -> None:
    graphs: dict[str, object] = dict(GRAPHS)
    if (cora := data / "graphs" / "cora.npz").exists():
        graphs["Cora"] = str(cora)
    rows = []
    for name, key in graphs.items():
        for sage in SAGES:
            locality, found = errors(GraphSection.model_validate(key), sage)
            fanouts = ", ".join(map(str, sage.fanouts))
            rows.append([name, fanouts, sage.batch, f"{locality:.0%}", *(f"{error:+.0%}" for error in found)])
    errors_in = "Batch's bytes", "Remote bytes", "Batch's, at 70%", "Remote, at 70%"
    print_table(("Graph", "Fan-outs", "Batch", "Sampled locality", *errors_in), rows)


def print_speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, random = Path(folder) / "edges.txt", np.random.default_rng(0)
        for ids, line in ("numbers", "{}\t{}\n"), ("names", "user{},user{}\n"):
            with open(path, "w") as file:
                for _ in range(100):
                    file.writelines(map(line.format, *random.integers(10**6, size=(2, 10**5)).tolist()))
            start = time.process_time()
            read_graph(path)
            print(f"Reading 10,000,000 edges among 1,000,000 {ids}: {time.process_time() - start:.1f} s of CPU")
    graph = GraphSection.model_validate(next(iter(GRAPHS.values())))
    for what, seed in ("Making, partitioning and sampling", 1), ("Sampling alone", 2):
        start = time.process_time()
        measure_graph(graph, Tasks(16, 20, 3, 4), Sage((25, 10), 256, 1024), seed, 8, no_progress)
        print(f"{what}, for 100 tasks and 8 iterations: {time.process_time() - start:.1f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="a folder with graphs/cora.npz")
    parser.add_argument("--speed", action="store_true", help="time reading and sampling instead")
    arguments = parser.parse_args()
    print_speed() if arguments.speed else print_errors(arguments.data)
