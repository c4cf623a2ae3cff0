"""A Python as `module load` gives it, which starts only with LD_LIBRARY_PATH."""

import json
import shlex

import pytest
from harness import Run, job, run_experiment, write_experiment
from measuring import in_guest_without_time_travel
from pythons import make_module, python_of

STAR = {"kind": "star", "hosts": 2, "rate": "10Mbit/s"}
BULK = [job("a", "bulk", [0, 1], bytes="20kB", iterations=3)]
STARTS_PYTHON = """
import subprocess, sys

class Mine(Scheme):
    def prepare(self):
        subprocess.run([sys.executable, "-S", "-c", "print('started')"], check=True)
        yield from ()
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return make_module(tmp_path_factory.mktemp("a module"))


def test_the_virtual_clock_gives_the_times_of_any_other_python(module, tmp_path):
    usual = run_experiment(tmp_path, topology=STAR, jobs=BULK, scheme_source=STARTS_PYTHON)
    done = python_of(module, "-m", "trainbed", "run", tmp_path / "experiment.yaml", "--out", tmp_path / "module")
    run = Run(tmp_path / "module", done)
    assert run.times("a") == usual.times("a")
    assert (run.folder / "logs/controller.log").read_text() == "started\n"


def test_a_sweep_runs_a_script_in_another_folder(module, tmp_path):
    work = [job("a", "command", [0, 0], command=[str(module / "bin/python"), "-c", "print(6 * 7)"], compute="1ms")]
    file = write_experiment(tmp_path / "in", topology=STAR, jobs=work)
    python_of(module, "-m", "trainbed", "sweep", file, "--out", tmp_path / "out")
    (log,) = tmp_path.glob("out/points/*/logs/a.rank1.log")
    assert log.read_text() == "42\n"


def test_the_real_clock_runs_it_and_so_does_a_host_at_the_prompt(module, folder_in_tmp):
    file = write_experiment(folder_in_tmp, topology=STAR, jobs=BULK, clock="real")
    script = f"""
    cd {shlex.quote(str(module))}
    export LD_LIBRARY_PATH=libraries PATH=$PWD/bin:$PATH
    python -m trainbed run {file} --out {folder_in_tmp}/out
    echo 'h0 python -c "print(6 * 7, 6 * 9)"' | python -m trainbed shell {file}
    """
    output = in_guest_without_time_travel(["/bin/sh", "-c", script])
    assert len(json.loads((folder_in_tmp / "out/summary.json").read_text())["jobs"]["a"]["iteration_s"]) == 3, output
    assert "42 54" in output
