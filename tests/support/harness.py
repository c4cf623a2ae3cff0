"""Runs the `trainbed` command as a user would, and reads what it wrote."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas

from trainbed.controller.schemes import BUILT_IN, GNN_PLANNERS

ROOT = Path(__file__).parents[2]
TRAINBED = str(Path(sys.executable).with_name("trainbed"))
GENERAL_SCHEMES = [name for name in BUILT_IN if name not in GNN_PLANNERS]  # those that need no gnn job


def trainbed(*arguments, **options):
    return subprocess.run([TRAINBED, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


@dataclass
class Run:
    folder: Path
    process: subprocess.CompletedProcess

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def times(self, job):
        return self.summary["jobs"][job]["iteration_s"]

    def table(self, name):
        return pandas.read_csv(self.folder / f"{name}.csv")

    def queue(self, port, queue=0):
        (found,) = (item for item in self.summary["queues"] if (item["port"], item["queue"]) == (port, queue))
        return found

    def total(self, counter):
        return sum(queue[counter] for queue in self.summary["queues"])

    def samples(self, port, start, end, queue=0):
        rows = self.table("queues")
        return rows[(rows.port == port) & (rows.queue == queue) & rows.time_s.between(start, end)]

    def throughput(self, port, start, end, queue=0):
        """Bits a second on the wire, between the first and last samples in that time."""
        first, last = self.samples(port, start, end, queue).iloc[[0, -1]].itertuples()
        return 8 * (last.bytes - first.bytes) / (last.time_s - first.time_s)


def write_experiment(folder, scheme_source=None, **keys):
    """JSON is YAML. `scheme_source` defines a class called Mine."""
    folder.mkdir(parents=True, exist_ok=True)
    if scheme_source:
        (folder / "mine.py").write_text("from trainbed import *\n" + textwrap.dedent(scheme_source))
        keys["scheme"] = "mine.py:Mine"
    (folder / "experiment.yaml").write_text(json.dumps(keys, indent=1))
    return folder / "experiment.yaml"


def run_experiment(folder, status="ok", env=None, preexec_fn=None, **keys):
    file = write_experiment(folder, **keys)
    run = Run(folder / "out", trainbed("run", file, "--out", folder / "out", env=env, preexec_fn=preexec_fn))
    assert run.process.returncode == {"ok": 0, "untrustworthy": 3}.get(status, 1), run.process.stderr
    assert run.summary["status"] == status, run.process.stderr
    return run


def job(name, kind, hosts, **keys):
    return {"name": name, "kind": kind, "hosts": [f"h{number}" for number in hosts], **keys}


def goodput(rate, mtu):
    """Payload bits a second: each frame has 14 bytes of Ethernet, and 52 of IP and TCP with timestamps."""
    return rate * (mtu - 52) / (mtu + 14)


def jain_index(shares):
    return sum(shares) ** 2 / (len(shares) * sum(share**2 for share in shares))


def live_processes():
    """Process id to (parent, session), without zombies."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if state != "Z":
            found[int(path.parent.name)] = int(parent), int(session)
    return found


def descendants(pid):
    processes, found = live_processes(), {pid}
    while more := {child for child, (parent, _) in processes.items() if parent in found} - found:
        found |= more
    return found - {pid}
