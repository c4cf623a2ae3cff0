"""The bottleneck queue under two long flows, beside a hardware switch's.

The hardware and Mininet figures are medians computed from the data of Handigol et al., "Reproducible Network
Experiments Using Container-Based Emulation", CoNEXT 2012 (github.com/mininet/mininet-tests, dctcp/hw_data).
The rate, threshold and buffer are that experiment's. The delay is assumed: the hardware's was not recorded.
"""

import tempfile
from pathlib import Path
from typing import Any

import pandas
from measuring import job, timed_run

PUBLISHED_MEDIANS = {"dctcp": (19.0, 21), "reno": (337.5, 355)}  # hardware, and Mininet in 2012; in packets


def scenario(scheme: str, seed: int, seconds: int) -> dict[str, Any]:
    links = {"rate": "100Mbit/s", "delay": "75us", "mtu": 1500, "ecn": "30kB", "buffer": f"{425 * 1514}B"}
    flows = [job(f"f{n}", "bulk", [n, 2], bytes="5MB") for n in (0, 1)]
    timing = {"duration": f"{seconds}s", "sample_interval": "50ms"}
    return {"topology": {"kind": "star", "hosts": 3, **links}, "scheme": scheme, "seed": seed, "jobs": flows, **timing}


def queue_lengths(results: Path) -> Any:
    samples = pandas.read_csv(results / "queues.csv")
    return samples[(samples.port == "s0:h2") & (samples.time_s > 0)].backlog_packets


if __name__ == "__main__":
    print("Queue in packets over 110 s, measured on packets on the virtual clock")
    for scheme, (hardware, mininet) in PUBLISHED_MEDIANS.items():
        for seed in (1, 2, 3):
            with tempfile.TemporaryDirectory() as folder:
                timed_run(scenario(scheme, seed, 110), Path(folder))
                low, middle, high = queue_lengths(Path(folder, "out")).quantile([0.05, 0.5, 0.95])
            print(
                f"{scheme:5} seed {seed}: p5 {low:.0f}, median {middle:.0f}, p95 {high:.0f}; "
                f"hardware median {hardware} ({middle / hardware - 1:+.1%}), Mininet in 2012 {mininet}",
                flush=True,
            )
