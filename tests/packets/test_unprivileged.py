"""Jobs on plain TCP need no root and no torch, and their guest is shut off from the machine."""

import json
import os
import subprocess

import pytest
from harness import Run, job, write_experiment
from pythons import make_python

NOBODY = 65534
# An ordinary user, but one that may read a checkout in root's home.
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--securebits=+no_setuid_fixup"]
AS_NOBODY += ["--inh-caps=-all,+dac_read_search", "--ambient-caps=+dac_read_search"]
LOOK_AROUND = """
import socket

class Mine(Scheme):
    def prepare(self):
        try:
            open({file!r}, "w")
        except OSError as error:
            print(error.strerror)
        print(*(name for _, name in socket.if_nameindex() if not name.startswith(("s0", "ovs-", "ifb"))))
        print(len(open("/proc/net/route").readlines()) - 1, "routes")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, guest_kernel):
    folder = tmp_path_factory.mktemp("unprivileged")
    jobs = [job("b", "bulk", [0, 1], bytes="1MB", iterations=2), job("p", "ping", [0, 1], iterations=3)]
    scheme = LOOK_AROUND.format(file=str(folder / "escaped"))
    file = write_experiment(folder, scheme, topology={"kind": "star", "hosts": 2, "rate": "1Gbit/s"}, jobs=jobs)
    command = [make_python(folder / "bare"), "-P", "-m", "trainbed", "run", file, "--out", folder / "out", "--json"]
    if os.geteuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        command = [*AS_NOBODY, *command]
    environment = os.environ | {"TRAINBED_CACHE": str(guest_kernel.parent.parent)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    return Run(folder / "out", done)


def test_the_virtual_clock_needs_no_root(run):
    assert json.loads(run.process.stdout)["jobs"] == run.summary["jobs"]
    assert (run.folder / "steps.csv").stat().st_uid != 0


def test_bulk_and_ping_need_no_torch(run):
    assert {name: len(run.times(name)) for name in run.summary["jobs"]} == {"b": 2, "p": 3}
    assert run.summary["versions"]["torch"] is None and (run.folder / "report.html").exists()


def test_the_guest_cannot_write_the_machines_files_or_reach_its_network(run):
    assert (run.folder / "logs/controller.log").read_text() == "Read-only file system\nlo\n0 routes\n"
    assert not (run.folder.parent / "escaped").exists()
