"""Where a GNN job's tasks are, and what that asks of each host's link."""

from collections.abc import Mapping
from typing import Any

from trainbed.core.units import format_rate
from trainbed.report.charts.timelines import Bar, Lane, Timeline

_MOST_JOBS = 8


def placement_charts(jobs: Mapping[str, Mapping[str, Any]]) -> list[Timeline]:
    """Takes the summary's jobs."""
    placed = [(name, job["gnn"]) for name, job in jobs.items() if "gnn" in job][:_MOST_JOBS]
    return [chart(name, gnn) for name, gnn in placed for chart in (_tasks, _link_times)]


def task_names(jobs: Mapping[str, Mapping[str, Any]]) -> dict[tuple[str, int], str]:
    """By job and rank."""
    tasks = {name: job["gnn"]["tasks"] for name, job in jobs.items() if "gnn" in job}
    return {(name, rank): task["name"] for name, own in tasks.items() for rank, task in enumerate(own)}


def _tasks(job: str, gnn: Mapping[str, Any]) -> Timeline:
    lanes = []
    for name, host in gnn["hosts"].items():
        has, used = host["has"], host["used"]
        resources = f"{used['cpus']}/{has['cpus']} CPUs"
        if has["gpus"]:
            resources += f", {used['gpus']}/{has['gpus']} {host['gpu']}"
        tasks = [task for task in gnn["tasks"] if task["host"] == name]
        bars = [Bar(task["role"], slot, slot + 1, 1, task["name"]) for slot, task in enumerate(tasks)]
        lanes.append(Lane(resources, name, bars))
    title, note = f"Placement of {job} ({gnn['placement']})", "Samplers are numbered worker by worker."
    return Timeline(f"placement-{job}", title, lanes, note, unit="tasks", zoom_group="", x_label="tasks")


def _link_times(job: str, gnn: Mapping[str, Any]) -> Timeline:
    crossing = [flow for flow in gnn["flows"] if flow["source"] != flow["target"]]
    lanes = []
    for name, host in gnn["hosts"].items():
        bars = []
        for kind, end in ("sending", "source"), ("receiving", "target"):
            size = sum(flow["bytes"] for flow in crossing if flow[end] == name)
            time_ms = round(8000 * size / host["rate"], 6)
            if size:
                bars.append(Bar(kind, 0, time_ms, 1, f"{kind}: {time_ms:.4g} ms"))
        lanes.append(Lane(format_rate(host["rate"]), name, bars))
    note = (
        "Planned, not measured: the payload of a mean iteration over the link's rate. That iteration cannot be shorter "
        "than the longest bar."
    )
    title, x_label = f"Link time that {job} needs", "link time an iteration (ms)"
    return Timeline(f"link-time-{job}", title, lanes, note, zoom_group="", x_label=x_label)
