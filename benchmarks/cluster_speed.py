"""CPU time and memory of the whole `trainbed cluster` command, as the trace grows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from markdown_table import print_table

JOBS = 7_500, 15_000, 30_000
GPUS = 1024


def write_trace(chronus: Path, jobs: int, crowding: int, file: Path) -> None:
    """The first arrivals of the Chronus trace, `crowding` times as close together."""
    heading, *lines = chronus.read_text().splitlines()
    arrival, gpus = (heading.split(",").index(column) for column in ("submit_time", "num_gpu"))
    rows = [row for line in lines if (row := line.split(","))[gpus] != "0"]
    rows = sorted(rows, key=lambda row: float(row[arrival]))[:jobs]
    for row in rows:
        row[arrival] = str(float(row[arrival]) / crowding)
    file.write_text("\n".join([heading, *map(",".join, rows)]))


def measure(file: Path, options: list[str]) -> str:
    command = [sys.executable, "-m", "trainbed", "cluster", str(file), "--gpus", str(GPUS), "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    assert summary["finished"] == summary["jobs"]
    cpu_s, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    return f"{cpu_s:.1f} s, {megabytes:.0f} MB (load {summary['offered_load']:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="has traces/")
    parser.add_argument("--policy", default="castor")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.csv")
        for crowding, slowdown in (1, 1.5), (8, 1.5), (8, 2.5):
            cells = []
            for jobs in JOBS:
                write_trace(arguments.data / "traces/chronus/trace_job_Philly_MIX2.csv", jobs, crowding, file)
                cells.append(measure(file, ["--policy", arguments.policy, "--slowdown", str(slowdown)]))
            rows.append((f"{crowding}x", slowdown, *cells))
    print_table(("Arrival rate", "Slowdown", *(f"{jobs:,} jobs" for jobs in JOBS)), rows)


if __name__ == "__main__":
    main()
