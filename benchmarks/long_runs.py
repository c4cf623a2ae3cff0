"""Peak memory of runs with their usual iterations, and with ten times as many."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from markdown_table import print_table
from measuring import ROOT, TRAINBED, describe_machine, memory_of

from trainbed.experiment.config.loading import load

# An example, and options for `trainbed run`. The guest caches the files that it writes, and a capture is a large one.
CASES = (("priority.yaml",), ("link-failure.yaml",), ("demo.yaml",), ("demo.yaml", "--set=capture=[]"))


def peaks(experiment: Path, factor: int, options: list[str]) -> tuple[int, float, float]:
    """The iterations of all jobs, and the MB of the run and of writing its report."""
    jobs = load(experiment).plan.jobs
    sets = [f"--set=jobs.{job.name}.iterations={job.iterations * factor}" for job in jobs if job.iterations]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "said"), "w") as said:
        peak = {False: 0, True: 0}
        command = [TRAINBED, "run", str(experiment), "--out", f"{folder}/out", *sets, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=said) as run:
            while run.poll() is None:
                used, is_report = memory_of(run.pid), "Writing the report" in Path(said.name).read_text()
                peak[is_report] = max(peak[is_report], used)
                time.sleep(0.1)
        if run.returncode:
            sys.exit(Path(said.name).read_text())
        results: Any = json.loads(Path(folder, "out/summary.json").read_text())["jobs"].values()
    return sum(len(job["iteration_s"]) for job in results), peak[False] / 1e6, peak[True] / 1e6


if __name__ == "__main__":
    print(describe_machine(), flush=True)
    rows = []
    for name, *options in [sys.argv[1:]] if sys.argv[1:] else CASES:
        usual, long = (peaks(ROOT / "examples" / name, factor, options) for factor in (1, 10))
        cells = (f"{one:.0f}, {other:.0f}" for one, other in zip(usual, long, strict=True))
        rows.append((f"`{' '.join([name, *options])}`", *cells))
    print_table(("Example", "Iterations", "Run, MB", "Report, MB"), rows)
