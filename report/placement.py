"""Where a GNN job's tasks are, and what that asks of each host's link."""

from collections.abc import Mapping
from typing import Any

from trainbed.core.units import format_rate
from trainbed.report.charts import HostRow, Placement

_MOST_JOBS = 8


def placement_charts(jobs: Mapping[str, Mapping[str, Any]]) -> list[Placement]:
    """Takes the summary's jobs."""
    return [_chart(name, job["gnn"]) for name, job in jobs.items() if "gnn" in job][:_MOST_JOBS]


def task_names(jobs: Mapping[str, Mapping[str, Any]]) -> dict[tuple[str, int], str]:
    """By job and rank."""
    tasks = {name: job["gnn"]["tasks"] for name, job in jobs.items() if "gnn" in job}
    return {(name, rank): task["name"] for name, own in tasks.items() for rank, task in enumerate(own)}


def _chart(job: str, gnn: Mapping[str, Any]) -> Placement:
    crossing = [flow for flow in gnn["flows"] if flow["source"] != flow["target"]]
    rows = []
    for name, host in gnn["hosts"].items():
        has, used = host["has"], host["used"]
        about = f"{format_rate(host['rate'])}, {used['cpus']}/{has['cpus']} CPUs"
        about += f", {used['gpus']}/{has['gpus']} {host['gpu']}" * bool(has["gpus"])
        tasks = [(task["role"], task["name"].split()[-1]) for task in gnn["tasks"] if task["host"] == name]
        sizes = (sum(flow["bytes"] for flow in crossing if flow[end] == name) for end in ("source", "target"))
        rows.append(HostRow(name, about, tasks, *(round(8000 * size / host["rate"], 6) for size in sizes)))
    note = (
        "Bars are planned, not measured: the payload of a mean iteration over the link's rate. That iteration cannot "
        "be shorter than the longest. Samplers are numbered worker by worker."
    )
    return Placement(f"placement-{job}", f"Placement of {job} ({gnn['placement']})", rows, note)
