"""The CPU time of saving a large schedule, and of placing jobs by prediction.

Usage: schedule_costs.py DATA DIR, where DATA has traces/chronus/.
"""

import sys
import time
from pathlib import Path

from measuring import ROOT, describe_machine

from trainbed.cluster_api import cluster
from trainbed.studies.schedules.folder import save_schedules
from trainbed.studies.schedules.results import Results, Run


def main(data: Path, folder: Path) -> None:
    large = cluster(data / "traces/chronus/trace_job_Philly_MIX2.csv", 1024, "castor-pair")
    runs = [Run(schedule) for schedule in large.schedules.values()]
    results = Results("cluster", "Chronus", large.trace, runs, large.summary, ["policy"], [["castor-pair"]], "", [])
    began = time.process_time()
    save_schedules(results, folder, overwrite=True)
    print(f"Saving {len(large.trace.jobs):,} jobs: {time.process_time() - began:.1f} s", flush=True)
    for placement in "packed", "predict":
        began = time.process_time()
        small = cluster(ROOT / "examples/cluster/jobs.csv", 32, "sjf", gpus_per_node=2, placement=placement)
        print(f"Placing {len(small.trace.jobs)} jobs, {placement}: {time.process_time() - began:.2f} s")
    print(f"CPU times, on {describe_machine()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
