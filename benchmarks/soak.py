"""Kills runs in seeded ways, and checks that each ends, says why, keeps its measurements and leaves nothing behind.

On a machine that cannot run the real clock, that half runs in a guest booted without time travel.
"""

import argparse
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import TRAINBED, describe_machine, family, in_guest_without_time_travel, job
from saboteur import SUPERVISOR, has_iterations
from soak_machine import changes, decoys, snapshot

from trainbed.system.directories import state_directory
from trainbed.system.libc import adopt_orphans
from trainbed.testbed.setup.machine import examine

# In the order in which they start, with what the run's reason must say.
PARTS = {
    "ovsdb-server": "ovsdb-server was killed by SIGKILL",
    "controller": "the controller was killed by SIGKILL",
    "ovs-vswitchd": "ovs-vswitchd was killed by SIGKILL",
    "agent-h0": "the agent on h0 was killed by SIGKILL",
    "rank-h1": "rank 1 of job 'a' on h1 was killed by SIGKILL",
}
SIGNALS = {"SIGINT": "stopped by Ctrl-C", "SIGTERM": "stopped by SIGTERM", "SIGKILL": "SIGKILL"}  # to trainbed itself
GUEST = "guest"  # on the real clock, the process that holds the namespaces
VICTIMS = (*PARTS, SUPERVISOR, GUEST, *SIGNALS)
MOMENTS = ("start-up", "midway")
_PHASES = ("Starting", "Starting the controller", "Building the network", "Installing routes and queues")
_HANG_S, _LINGER_S = 300, 30


@dataclass(frozen=True)
class Kill:
    victim: str
    moment: str
    kind: str  # of job
    seed: int


class Trial:
    """Every run overwrites the folder of the one before, so each also shows that the next run works."""

    def __init__(self, folder: Path, clock: str) -> None:
        self._folder, self._out, self._clock = folder, folder / "out", clock
        self._errors = folder / "errors"

    def undisturbed(self) -> dict[str, Any]:
        with self._start("bulk", 3, {}) as process:
            if process.wait(_HANG_S) not in (0, 3):  # on a busy machine, the real clock may be untrustworthy
                sys.exit(f"an undisturbed run failed: {self._errors.read_text()}")
        return self._summary()

    def run(self, kill: Kill) -> tuple[list[str], float | None]:
        """What was wrong, and if the kill came from outside, the seconds from it to the command's end."""
        draw, struck = random.Random(kill.seed), None
        (self._out / "steps.csv").unlink(missing_ok=True)  # it is the cue for midway
        is_inside = kill.victim in PARTS or (kill.victim, self._clock) == (SUPERVISOR, "virtual")
        with self._start(kill.kind, 10**6, self._saboteur(kill, draw) if is_inside else {}) as process:
            try:
                if not is_inside:
                    self._strike(kill, draw, process)
                    struck = time.monotonic()
                process.wait(_HANG_S)
            except subprocess.TimeoutExpired:
                process.kill()
                return ["it hung"], None
        return list(self._faults(kill, process.returncode)), struck and time.monotonic() - struck

    def _start(self, kind: str, iterations: int, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        topology = {"kind": "star", "hosts": 2, "rate": "1Gbit/s" if self._clock == "virtual" else "10Mbit/s"}
        work = job("a", kind, [0, 1], bytes="100kB", iterations=iterations)
        file = self._folder / "experiment.yaml"
        file.write_text(json.dumps({"topology": topology, "clock": self._clock, "jobs": [work]}))
        with open(self._errors, "w") as errors:
            command = [TRAINBED, "run", str(file), "--out", str(self._out), "--overwrite"]
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | environment)

    def _saboteur(self, kill: Kill, draw: random.Random) -> dict[str, str]:
        titles = list(PARTS)
        later = titles[titles.index(kill.victim) :] if kill.victim in PARTS else titles
        cue = draw.choice(later) if kill.moment == "start-up" else str(self._out / "steps.csv")
        call = f"import saboteur; saboteur.lie_in_wait{(kill.victim, cue, draw.uniform(0, 0.1))}"
        (self._folder / "sitecustomize.py").write_text(call)
        return {"PYTHONPATH": f"{self._folder}:{Path(__file__).parent}"}

    def _strike(self, kill: Kill, draw: random.Random, process: "subprocess.Popen[bytes]") -> None:
        phase = draw.randrange(len(_PHASES))

        def is_time() -> bool:
            if kill.moment == "start-up":  # a short phase may never be shown
                return len(self._errors.read_text().splitlines()) > phase
            if not has_iterations(self._out / "steps.csv"):  # until then, summary.json may be between two renames
                return False
            # After SIGKILL, only what the summary already has is in it.
            return kill.victim != "SIGKILL" or bool(self._summary()["jobs"]["a"]["iteration_s"])

        while process.poll() is None and not (is_time() and self._target(kill, process.pid)):
            time.sleep(0.02)
        time.sleep(draw.uniform(0, 0.1))
        if target := self._target(kill, process.pid):
            os.kill(target, signal.Signals[kill.victim] if kill.victim in SIGNALS else signal.SIGKILL)

    @staticmethod
    def _target(kill: Kill, trainbed: int) -> int | None:
        if kill.victim in SIGNALS:
            return trainbed
        guests = family(trainbed, generations=1) - {trainbed}
        found = guests if kill.victim == GUEST else family(trainbed, generations=2) - guests - {trainbed}
        return min(found, default=None)

    def _summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads((self._out / "summary.json").read_text())
        return summary

    def _faults(self, kill: Kill, code: int) -> Iterator[str]:
        summary, said = self._summary(), self._errors.read_text()
        lost = "the guest" if (kill.victim, self._clock) == (GUEST, "virtual") else "the supervisor"
        cause = (PARTS | SIGNALS).get(kill.victim, f"{lost} was killed by SIGKILL")
        if summary["status"] != ("interrupted" if kill.victim in SIGNALS else "failed"):
            yield f"its status is {summary['status']}"
        if cause not in summary.get("reason", ""):
            yield f"its reason is: {summary.get('reason')}"
        if kill.victim != "SIGKILL" and (code != 1 or cause not in said or "Traceback" in said):
            yield f"it exited with {code}, and said: {said[-300:]}"
        if kill.moment == "midway" and not (summary["jobs"]["a"]["iteration_s"] and summary["queues"]):
            yield "it kept no measurement"


def soak(kills: Sequence[Kill], clock: str, in_own_guest: bool) -> Iterator[dict[str, Any]]:
    adopt_orphans()  # so that whatever a run leaves running is found
    with tempfile.TemporaryDirectory(prefix=f"soak-{os.getpid()}-") as folder, decoys(in_own_guest) as planted:
        trial, untouched = Trial(Path(folder), clock), planted.state()
        before = snapshot()
        first = trial.undisturbed()
        for kill in kills:
            faults, seconds = trial.run(kill)
            ended = time.monotonic()
            faults += [f"it left: {change}" for change in changes(before, in_own_guest, _LINGER_S)]
            row = {**vars(kill), "clock": clock, "ended_s": seconds, "gone_s": time.monotonic() - ended}
            if kill.victim == "SIGKILL":
                faults += _clean_twice()
            faults += [f"it left {order.parent}" for order in state_directory().glob("run-*/plan") if _is_ours(order)]
            yield row | {"faults": faults + ["a decoy was touched"] * (planted.state() != untouched)}
        last = trial.undisturbed()
        is_same = last["jobs"] == first["jobs"] if clock == "virtual" else len(last["jobs"]["a"]["iteration_s"]) == 3
        is_whole = last["status"] == "ok" or (clock == "real" and "CPU" in last["reason"])
        faults = [] if is_same and is_whole else [f"the last run gave {last['status']}: {last.get('reason')}"]
        yield {"victim": "none", "clock": clock, "faults": faults + changes(before, in_own_guest, _LINGER_S)}


def _clean_twice() -> list[str]:
    codes = [subprocess.run([TRAINBED, "clean"], capture_output=True).returncode for _ in range(2)]
    return ["clean failed"] * any(codes)


def _is_ours(order: Path) -> bool:
    """Other runs on the machine may have state too."""
    try:
        return f"soak-{os.getpid()}-".encode() in order.read_bytes()
    except OSError:
        return False


def seeded_kills(count: int, seed: int) -> list[Kill]:
    """Every victim at both moments, before any comes again."""
    draw, cases = random.Random(seed), list(itertools.product(VICTIMS, MOMENTS))
    draw.shuffle(cases)
    chosen = itertools.islice(itertools.cycle(cases), count)
    return [Kill(*case, draw.choice(("bulk", "allreduce")), draw.getrandbits(32)) for case in chosen]


def soak_anywhere(kills: Sequence[Kill], clock: str) -> list[dict[str, Any]]:
    """In a process of its own, which on the real clock may be in a guest."""
    order = json.dumps([vars(kill) for kill in kills])
    command = [sys.executable, str(Path(__file__).resolve()), "--clock", clock, "--kills", order]
    if clock == "real" and not all(finding.ok for finding in examine("real")):
        output = in_guest_without_time_travel([*command, "--in-own-guest"])
    else:
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    lines = output.splitlines()
    return [json.loads(line) if line.startswith("{") else {"victim": "the soak", "faults": [line]} for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="on each clock")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--clock", choices=("virtual", "real"), help="only this one")
    parser.add_argument("--kills", help=argparse.SUPPRESS)
    parser.add_argument("--in-own-guest", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.kills:
        for row in soak(
            [Kill(**keys) for keys in json.loads(arguments.kills)], arguments.clock, arguments.in_own_guest
        ):
            print(json.dumps(row), flush=True)
        return
    print(describe_machine(), flush=True)
    is_sound = True
    for clock in [arguments.clock] if arguments.clock else ["virtual", "real"]:
        rows = soak_anywhere(seeded_kills(arguments.runs, arguments.seed), clock)
        for row in (faulty := [row for row in rows if row["faults"]]):
            print(row)
        ended, gone = (max(row.get(key) or 0 for row in rows) for key in ("ended_s", "gone_s"))
        print(
            f"{clock} clock: {len(rows) - 1} kills, {len(faulty)} with faults. The command ended at most {ended:.1f} s "
            f"after a kill from outside, and all was gone at most {gone:.1f} s later.",
            flush=True,
        )
        is_sound &= not faulty and len(rows) == arguments.runs + 1
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
