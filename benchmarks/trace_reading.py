"""How fast the public traces load, how well the curves fit their tables, and how far off the default speeds are."""

import argparse
import statistics
import time
from pathlib import Path

from trainbed.core.percentiles import percentile
from trainbed.schedulers.cluster.jobs import model_facts
from trainbed.schedulers.cluster.speeds import Iteration
from trainbed.schedulers.traces.loading import load_trace
from trainbed.schedulers.traces.profiles import read_profiles


def loading(data: Path) -> None:
    times = []
    for _ in range(3):
        start = time.process_time()
        trace = load_trace(data / "traces/chronus/trace_job_Philly_MIX2.csv")
        times.append(time.process_time() - start)
    print(f"{len(trace.jobs) + len(trace.skipped):,} rows load in {statistics.median(times):.2f} s of CPU time")


def fits(data: Path) -> None:
    for name, family in read_profiles(data / "throughput", "A100").families.items():
        errors = []
        for model, tables in family.tables.items():
            for table in tables.values():
                curve = table.curve(model_facts(model, 1))
                for gpus, times in table.times.items():
                    for sub_batch, seconds in times.items():
                        parts = curve.compute(sub_batch), curve.communication(gpus), curve.overlap
                        errors.append(abs(Iteration(1, 1, *parts, "fitted").seconds / seconds - 1))
        median, high = statistics.median(errors), percentile(errors, 95)
        print(f"{name}: {len(errors):,} cells, fit off by {median:.1%} (median) and {high:.1%} (95th percentile)")


def defaults(data: Path) -> None:
    for file in ("adaptdl/workload-1.csv", "gavel/0e4a51.trace"):
        bare, tabled = load_trace(data / "traces" / file), load_trace(data / "traces" / file, data / "throughput")
        pairs = zip(bare.jobs, tabled.jobs, strict=True)
        ratios = [guess.duration / job.duration for guess, job in pairs if job.duration_source != "default"]
        print(f"{file}: default durations are {min(ratios):.2f} to {max(ratios):.2f} times those from the tables")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds traces/ and throughput/")
    for measure in (loading, fits, defaults):
        measure(parser.parse_args().data)
