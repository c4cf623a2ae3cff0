"""Wall time and peak memory of the demo, once set up."""

import tempfile
from pathlib import Path

from measuring import ROOT, describe_machine, timed_run

if __name__ == "__main__":
    print(describe_machine())
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            cost = timed_run(ROOT / "examples/demo.yaml", Path(folder))
        print(f"{cost.wall_s:.1f} s in all, first packet after {cost.start_s:.1f} s, {cost.memory / 1e9:.2f} GB")
