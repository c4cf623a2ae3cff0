"""A floor under a GNN job's mean iteration, whatever its placement and rates: the least time of the busiest host link.

It is an exact integer programme that shares nothing with DGTP's search. It leaves out compute, delay and memory.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import product
from math import inf

import numpy as np
from scipy.optimize import LinearConstraint, milp

from trainbed.schedulers.gnn.problem import Resources
from trainbed.workloads.gnn.tasks import GnnTraffic, Role

_Row = tuple[Mapping[Hashable, float], float, float]  # weights by variable, and the least and most of their sum


def floor_ms(traffic: GnnTraffic, hosts: list[tuple[float, Resources]], needs: Mapping[Role, Resources]) -> float:
    """`hosts` has each one's payload rate in bits a second, and its resources."""
    roles, machines = traffic.tasks.roles, range(len(hosts))
    rows: list[_Row] = [({(task, host): 1 for host in machines}, 1, 1) for task in range(len(roles))]
    rows += [({(store, store): 1}, 1, 1) for store in traffic.tasks.ranks(Role.STORE)]
    for (host, (rate, has)), end in product(enumerate(hosts), ("source", "target")):
        busy: dict[Hashable, float] = defaultdict(float)
        busy["time"] = -1
        for message in traffic.messages():
            together, time = (message.source, message.target, host), 8000 * message.mean / rate
            rows += [({together: 1, (task, host): -1}, -inf, 0) for task in together[:2]]
            busy[getattr(message, end), host] += time
            busy[together] -= time
        rows.append((busy, -inf, 0))
        rows.append(({(task, host): needs[role].cpus for task, role in enumerate(roles)}, 0, has.cpus))
        rows.append(({(task, host): needs[role].gpus for task, role in enumerate(roles)}, 0, has.gpus))
    names = list(dict.fromkeys(name for weights, _, _ in rows for name in weights))
    matrix = np.array([[weights.get(name, 0) for name in names] for weights, _, _ in rows])
    result = milp(
        np.array([name == "time" for name in names], dtype=float),
        constraints=LinearConstraint(matrix, [row[1] for row in rows], [row[2] for row in rows]),
        integrality=np.array([isinstance(name, tuple) and len(name) == 2 for name in names], dtype=int),
        options={"mip_rel_gap": 0.005},
    )
    return float(result.mip_dual_bound)
