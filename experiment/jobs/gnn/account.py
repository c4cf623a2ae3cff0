"""What a `gnn` job's findings and its entry in summary.json say of its graph, its hosts and its placement."""

from collections import Counter
from collections.abc import Sequence

from trainbed.core.findings import Finding, note
from trainbed.experiment.jobs.gnn.keys import GnnKeys
from trainbed.experiment.jobs.gnn.machines import Machines
from trainbed.schedulers.gnn.placing import used
from trainbed.schedulers.gnn.problem import Placement, Problem
from trainbed.workloads.gnn.measuring import Measured
from trainbed.workloads.gnn.tasks import Role

_PLACED = {
    "dgtp": "placed by DGTP's search",
    "distdgl": "placed as DistDGL would be",
    "random": "placed at random",
    "given": "placed by its `task_hosts`",
}
_PACED = {
    "tcp": "leaves its rates to TCP",
    "dgtp": "is paced by DGTP's rule",
    "coflow": "is paced in proportion to each coflow's bytes",
    "lrtf": "is paced by least remaining time first",
}
_MOST_HOSTS_NAMED = 8


def account(
    entry: GnnKeys,
    measured: Measured,
    problem: Problem,
    placement: Placement,
    method: str,
    rates: str,
    machines: Machines,
) -> tuple[tuple[Finding, ...], dict[str, object]]:
    tasks, hosts = entry.tasks, [entry.hosts[machine] for machine in placement]
    declared = [role for role in Role if getattr(entry.times, role, None) is not None]
    flows: Counter[tuple[str, str, str]] = Counter()
    for message in measured.traffic.messages():
        flows[hosts[message.source], hosts[message.target], message.label] += message.mean
    crossing = sum(size for (source, target, _), size in flows.items() if source != target)
    details = {
        "planner": entry.planner,
        "placement": method,
        "rates": rates,
        "graph": measured.details,
        "parameters": measured.traffic.parameters,
        "network_bytes": crossing,
        "tasks": [
            {
                "name": tasks.name(rank),
                "role": role.value,
                "host": hosts[rank],
                "compute_s": problem.durations[rank][placement[rank]],
                "compute": "declared" if role in declared else "estimated",
            }
            for rank, role in enumerate(tasks.roles)
        ],
        "hosts": {
            host: {
                "rate": machines.card(host).rate,
                "gpu": (machines.section(host).gpu or entry.gpu).type,
                "cpu_speed": machines.section(host).cpu_speed or 1,
                "has": machines.whole(host)._asdict(),
                "used": taken._asdict(),
            }
            for host, taken in zip(entry.hosts, used(problem, placement), strict=True)
        },
        "flows": [
            dict(zip(("source", "target", "what", "bytes"), (*key, size), strict=True)) for key, size in flows.items()
        ],
    }
    where = f": {_listed(entry.hosts, hosts, tasks.roles)}" if len(entry.hosts) <= _MOST_HOSTS_NAMED else ""
    texts = [
        f"Job '{entry.name}' is {_PLACED[method]}{where}. It sends {crossing:,} bytes an iteration between hosts, and "
        f"{_PACED[rates]}.",
        *(f"Job '{entry.name}': {text}" for text in measured.notes),
    ]
    estimated = [f"{role}s" for role in Role if role not in declared]
    if estimated:
        texts.append(
            f"The compute times of the {', '.join(estimated)} of job '{entry.name}' are estimated from assumed "
            "speeds. Give measured ones in `times`."
        )
    return tuple(note("job-inputs", text, entry.name) for text in texts), {"gnn": details}


def _listed(machines: Sequence[str], hosts: Sequence[str], roles: Sequence[Role]) -> str:
    def on(machine: str) -> str:
        counts = Counter(role for host, role in zip(hosts, roles, strict=True) if host == machine)
        return ", ".join(f"{count} {role}{'s' * (count > 1)}" for role, count in counts.items()) or "nothing"

    return "; ".join(f"{machine} has {on(machine)}" for machine in machines)
