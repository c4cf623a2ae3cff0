"""How much memory a run needs, and how much the machine has."""

from pathlib import Path

from trainbed.model.demands import socket_memory, tensor_memory
from trainbed.model.plan import Plan

_MB = 10**6


def needed_memory(plan: Plan) -> int:
    """What the run is sure to touch."""
    ranks = sum(len(job.hosts) for job in plan.jobs)
    torch = 400 * _MB if any(job.uses_gloo for job in plan.jobs) else 0
    return 300 * _MB + torch + 15 * _MB * ranks + tensor_memory(plan)


def guest_memory(plan: Plan) -> int:
    """Generous, because the machine pays only for the pages that the guest uses."""
    return 500 * _MB + 3 * needed_memory(plan) // 2 + 2 * socket_memory(plan) + 20 * _MB * len(plan.captures)


def available_memory() -> int:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024
