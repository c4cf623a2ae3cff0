"""How far batching gloo's reads, a speed-up that is on by default, moves iteration times. It may by 2 % at most."""

import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from measuring import job, timed_run

WAN = {"kind": "cross-dc", "sites": 2, "site": {"kind": "star", "hosts": 2}, "wan": {"rate": "1G", "delay": "10ms"}}
REDUCE = {"bytes": "8MB", "compute": "1ms", "iterations": 4}
PIPELINE = {"microbatches": 4, "forward": "2ms", "backward": "4ms", "activation": "3MB", "iterations": 2}
SCENARIOS: dict[str, dict[str, Any]] = {
    "ring of 4, 100 Gbit/s": {
        "topology": {"kind": "star", "hosts": 4, "rate": "100G"},
        "jobs": [job("a", "allreduce", range(4), **REDUCE)],
    },
    "2 ranks behind a 1 Gbit/s bottleneck, MTU 1500": {
        "topology": {"kind": "dumbbell", "hosts": 2, "mtu": 1500, "bottleneck": {"rate": "1G"}},
        "jobs": [job("a", "allreduce", range(2), **REDUCE)],
    },
    "pipeline across a WAN": {"topology": WAN, "scheme": "cubic", "jobs": [job("a", "pipeline", range(4), **PIPELINE)]},
    "two jobs contending": {
        "topology": {"kind": "dumbbell", "hosts": 4},
        "jobs": [job("a", "allreduce", [0, 2], **REDUCE), job("b", "allreduce", [1, 3], **REDUCE)],
    },
}

if __name__ == "__main__":
    for name, keys in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as folder:
            costs = [timed_run(keys | {"batch_reads": batched}, Path(folder)) for batched in (False, True)]
        plain, batched = ([time for item in c.summary["jobs"].values() for time in item["iteration_s"]] for c in costs)
        worst = max(abs(after / before - 1) for before, after in zip(plain, batched, strict=True))
        print(
            f"{name}: mean {mean(batched) / mean(plain) - 1:+.2%}, worst iteration {worst:.2%}, "
            f"{costs[0].traffic_s / costs[1].traffic_s:.1f} times as fast",
            flush=True,
        )
