"""Which torch is admitted, and what a user is told who has another, or none."""

import configparser
import json
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, forked_trainbed, job, trainbed, write_experiment
from packaging.requirements import Requirement
from pythons import make_python

from trainbed.core.torch_versions import PREFERRED, REQUIREMENT, is_supported

PAIR = {"kind": "star", "hosts": 2, "rate": "1Gbit/s"}
TOO_NEW = "2.15.0.dev20270101+cpu"


def test_only_the_extra_cuda_asks_for_torch_and_it_asks_for_the_supported_range():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    lists = {"install_requires": setup["options"]["install_requires"], **setup["options.extras_require"]}
    asking = {name: line for name, lines in lists.items() for line in lines.splitlines() if "torch" in line}
    assert asking == {"cuda": REQUIREMENT}


def test_the_preferred_release_is_in_the_range():
    assert PREFERRED.removeprefix("torch==") in Requirement(REQUIREMENT).specifier


@pytest.mark.parametrize(
    "version", ["1.13.1", "2.1.3", "2.9.0", "2.12.9", "2.13.0", "2.14.1", "2.15.0", "2.130.0", "3.0"]
)
@pytest.mark.parametrize("build", ["", "+cpu", "+cu130", "a0+gitabc", ".dev20270101", "rc1", ".post2"])
def test_any_build_is_judged_as_pip_judges_its_release(version, build):
    assert is_supported(version + build) == (version in Requirement(REQUIREMENT).specifier)


@pytest.mark.parametrize("version", ["", "unknown", "2"])
def test_what_is_no_version_is_not_supported(version):
    assert not is_supported(version)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return make_python(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def too_new(tmp_path_factory):
    return make_python(tmp_path_factory.mktemp("cuda"), TOO_NEW)


@pytest.fixture
def folder(tmp_path):
    write_experiment(tmp_path, topology=PAIR, jobs=[job("a", "allreduce", [0, 1], bytes="1MB", iterations=2)])
    (tmp_path / "train.py").write_text("try:\n    import torch\nexcept BaseException:\n    pass\nopen('worked', 'w')\n")
    return tmp_path


def trainbed_under(python, *arguments, cwd=None):
    return subprocess.run([*forked_trainbed(python), *arguments], capture_output=True, text=True, timeout=600, cwd=cwd)


def assert_names_the_mismatch(text, python):
    assert TOO_NEW in text and REQUIREMENT in text and f"{python} -m pip install {PREFERRED} " in text, text
    assert "Traceback" not in text and "NCCL" not in text


NEEDING_TORCH = [
    "run experiment.yaml --out out",
    "compare experiment.yaml --schemes cubic,dctcp --out out",
    "profile resnet50 --out out",
    "profile --ranks 2 --out out -- {python} train.py",
]


@pytest.mark.parametrize("command", NEEDING_TORCH)
def test_without_torch_a_command_that_needs_it_names_setup(bare, folder, command):
    done = trainbed_under(bare, *command.format(python=bare).split(), cwd=folder)
    assert done.returncode == 2 and done.stderr.endswith("missing: Python package torch\n      fix: trainbed setup\n")
    assert "Traceback" not in done.stderr and not any(folder.glob("out/**/summary.json"))


@pytest.mark.parametrize("command", [*NEEDING_TORCH, "doctor"])
def test_another_torch_is_refused_with_its_version_the_range_and_the_fix(too_new, folder, command):
    done = trainbed_under(too_new, *command.format(python=too_new).split(), cwd=folder)
    assert done.returncode == 2 and not any(folder.glob("out/**/summary.json"))
    assert_names_the_mismatch(done.stdout + done.stderr, too_new)


def test_doctor_names_setup_for_an_absent_torch(bare):
    report = json.loads(trainbed_under(bare, "doctor", "--json").stdout)
    assert all({"what": "Python package torch", "fix": "trainbed setup"} in c["missing"] for c in report.values())


@pytest.mark.parametrize(
    "command",
    [
        "check experiment.yaml",
        "predict experiment.yaml --out out",
        "report result --figures pdf",
        "cluster examples/jobs.csv --gpus 16 --policy fifo",
    ],
)
def test_what_runs_no_job_works_without_torch(bare, folder, command):
    shutil.copytree(ROOT / "tests/released/0.1.0/run", folder / "result")
    shutil.copytree(ROOT / "examples/cluster", folder / "examples")
    done = trainbed_under(bare, *command.split(), cwd=folder)
    assert done.returncode == 0, done.stderr


def test_a_scripts_own_torch_stops_its_run_before_any_work_but_not_its_check(too_new, folder):
    file = write_experiment(folder, topology=PAIR, jobs=[job("a", "command", [0, 1], command=f"{too_new} train.py")])
    assert trainbed("check", file).returncode == 0
    done = trainbed("run", file, "--out", folder / "out")
    assert done.returncode == 2 and not (folder / "out").exists()
    assert_names_the_mismatch(done.stderr, too_new)


def test_a_torch_behind_a_shell_script_is_refused_as_it_is_imported(too_new, folder):
    done = trainbed("profile", "--ranks", 2, "--", "sh", "-c", f"{too_new} train.py", cwd=folder)
    assert done.returncode == 1 and not (folder / "worked").exists()
    assert_names_the_mismatch(done.stderr.partition("Its output ended")[0], too_new)


def test_judging_torch_does_not_import_it():
    program = (
        "import sys; from trainbed.testbed.setup.machine import *; print(examine_torch().ok, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "True False\n"


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_setup_names_an_unsupported_torch_before_it_builds_anything(too_new, folder, monkeypatch, options):
    monkeypatch.setenv("TRAINBED_CACHE", str(folder / "cache"))
    done = trainbed_under(too_new, "setup", *options, cwd=folder)
    assert (done.returncode, done.stdout) == (2, "") and not (folder / "cache").exists()
    assert_names_the_mismatch(done.stderr, too_new)
