"""The wheel, built from the source distribution, does its job in a clean environment far from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path
from statistics import median

import pytest
from harness import ROOT
from packaging.requirements import Requirement

FOLDERS = [*sorted(path.parent.name for path in ROOT.glob("*/__init__.py")), "examples"]
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "VIRTUAL_ENV"))}
IMPORT_EVERYTHING = """
import importlib, pkgutil, trainbed
for module in pkgutil.walk_packages(trainbed.__path__, "trainbed."):
    if not module.name.endswith(("__main__", ".dask_pool", ".dask_worker")):
        print(importlib.import_module(module.name).__file__)
"""


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From a copy, so that no earlier build's list of files can fill a gap."""
    source, built = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("dist")
    for name in (*FOLDERS, "LICENSES"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", built, source, cwd=built)
    shutil.rmtree(source)
    return next(built.glob("*.whl"))


def needed_by(distribution):
    """All that it declares, and that those declare, as installed here. Its extra `cuda` names torch."""
    found, waiting, seen = {}, [(distribution, "cuda")], set()
    while waiting:
        parent, extra = waiting.pop()
        for requirement in map(Requirement, parent.requires or ()):
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            child = metadata.distribution(requirement.name)
            assert requirement.specifier.contains(child.version, prereleases=True), requirement
            found[child.name] = child
            fresh = {(child.name, wanted) for wanted in ("", *requirement.extras)} - seen
            seen |= fresh
            waiting += [(child, wanted) for _, wanted in fresh]
    return found.values()


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """Its dependencies are links to those installed here, which saves the download. Nothing else is in it."""
    home = tmp_path_factory.mktemp("home") / "ann lee" / "my env"
    call(sys.executable, "-m", "venv", "--without-pip", home, cwd="/")
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    call(*pip, "install", "--no-deps", "--no-index", wheel, cwd="/")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for distribution in needed_by(metadata.PathDistribution(next(site.glob("trainbed-*.dist-info")))):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return home


def test_the_wheel_holds_every_file_of_the_source(wheel):
    files = (path.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*") if path.is_file())
    wanted = {
        f"trainbed/{str(file).removeprefix('cli/')}"
        for file in files
        if not any(part.startswith((".", "__pycache__")) or part == "results" for part in file.parts)
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_the_wheel_carries_both_licences(wheel):
    with zipfile.ZipFile(wheel) as archive:
        texts = b"".join(archive.read(name) for name in archive.namelist() if ".dist-info/licenses/" in name)
    assert b"Apache License" in texts and b"GNU GENERAL PUBLIC LICENSE" in texts


def test_every_module_imports_with_the_declared_dependencies_alone(environment, tmp_path):
    files = call(environment / "bin/python", "-c", IMPORT_EVERYTHING, cwd=tmp_path).splitlines()
    assert len(files) > 100 and all(Path(file).is_relative_to(environment) for file in files)
    assert subprocess.run([environment / "bin/python", "-c", "import pytest"], env=ENVIRONMENT).returncode == 1


@pytest.fixture(scope="module")
def tutorial(environment, tmp_path_factory, guest_kernel):
    """Its folder and its output, after every one of its shell commands."""
    folder, page = tmp_path_factory.mktemp("tutorial"), (ROOT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    own = [f"PATH={environment / 'bin'}:/usr/bin:/bin", f"HOME={folder}", f"TRAINBED_CACHE={guest_kernel.parents[1]}"]
    return folder, call("env", "-i", "LANG=C.UTF-8", *own, "bash", "-euo", "pipefail", "-c", script, cwd=folder)


def test_the_tutorials_first_run_shows_contention_and_leaves_the_files_that_it_names(tutorial):
    folder, _ = tutorial
    summary = json.loads((folder / "first/summary.json").read_text())
    assert summary["status"] == "ok" and list(summary["jobs"]) == ["a", "b"]
    for job in summary["jobs"].values():
        assert job["verified"] and median(job["iteration_s"]) == pytest.approx(0.058, rel=0.1)
    for pattern in ("first/report.html", "both/report.html", "first/trace.json", "first/figures/*.pdf", "**/*.lua"):
        assert any(folder.glob(pattern)), pattern


def test_the_tutorials_scheme_helps_as_much_as_it_says_and_its_live_network_answers(tutorial):
    folder, output = tutorial
    dctcp, own = json.loads((folder / "both/compare.json").read_text())["schemes"].values()
    assert dctcp["figures"]["slowdown"]["mean"] == pytest.approx(1.5, abs=0.15)
    assert own["figures"]["slowdown"]["mean"] == pytest.approx(1.0, abs=0.05)
    assert "(12/12 received)" in output
