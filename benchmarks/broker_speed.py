"""CPU time and memory of CADDS on ElasticFlow's largest trace and the eight default clusters.

python benchmarks/broker_speed.py [--data ../shared/data]
"""

import argparse
import resource
import time
from pathlib import Path

from markdown_table import print_table

from trainbed.schedulers.broker.booking_policy import Terms
from trainbed.schedulers.broker.brokering import run_broker
from trainbed.schedulers.broker.clusters_file import DEFAULT_CLUSTERS, read_market
from trainbed.schedulers.traces.loading import load_trace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    jobs = load_trace(data / "traces/elasticflow/cluster06.csv", data / "throughput/elasticflow").jobs
    rows = []
    for count in 150, 600, len(jobs):
        began = time.process_time()
        run = run_broker(jobs[:count], "cadds", Terms(read_market(DEFAULT_CLUSTERS)))
        seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        rows.append((count, run.on_time, f"{seconds:.1f}", f"{1000 * seconds / count:.1f}", f"{peak / 1e6:.0f}"))
        print(*rows[-1], flush=True)
    print_table(("Jobs", "on time", "CPU s", "ms a job", "peak MB"), rows)


if __name__ == "__main__":
    main()
