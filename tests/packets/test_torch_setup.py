"""Set-up's torch, installed by the real pip into a new environment, from folders of tiny wheels."""

import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from trainbed.core.torch_versions import PREFERRED

VERSION = PREFERRED.partition("==")[2]
# Only the CPU index is replaced. This environment's packages come after the new one's, and its torch is hidden.
SETUP = """
import site, sys
site.addsitedir({outer!r})
from trainbed.testbed.setup import torch_setup
torch_setup.CPU_INDEX = {cpu_index!r}
version = torch_setup.installed_version([{inner!r}])
torch_setup.installed_version = lambda: version
try:
    torch_setup.install_torch()
except torch_setup.MachineError as error:
    sys.exit(str(error))
"""


def publish(index, name, version, requires=()):
    folder = index / name
    folder.mkdir(parents=True, exist_ok=True)
    file = f"{name}-{version}-py3-none-any.whl"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {other}" for other in requires]
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "".join(f"{part},,\n" for part in wheel.namelist()))
    (folder / "index.html").write_text("".join(f'<a href="{path.name}">wheel</a>' for path in folder.glob("*.whl")))


@pytest.fixture
def install(tmp_path):
    """The usual index has the build that brings CUDA. Returns the process, and what the environment then has."""
    publish(tmp_path / "pypi", "torch", VERSION, requires=["cuda"])
    publish(tmp_path / "pypi", "cuda", "1")
    venv.create(tmp_path / "env")
    inner = Path(sysconfig.get_path("purelib", vars={"base": str(tmp_path / "env")}))
    outer = sysconfig.get_path("purelib")
    (inner / "pip").symlink_to(Path(outer, "pip"))
    code = SETUP.format(outer=outer, inner=str(inner), cpu_index=(tmp_path / "cpu").as_uri())

    def run(**variables):
        pip = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": (tmp_path / "pypi").as_uri(), "PIP_NO_CACHE_DIR": "1"}
        done = subprocess.run(
            [tmp_path / "env/bin/python", "-c", code], env=pip | variables, capture_output=True, text=True
        )
        return done, sorted(path.stem for path in inner.glob("*.dist-info"))

    return run


@pytest.mark.parametrize("index", ["pypi", "cpu"])
def test_the_cpu_build_is_taken_from_either_index(install, tmp_path, index):
    publish(tmp_path / index, "torch", f"{VERSION}+cpu")
    done, installed = install()
    assert (done.returncode, installed) == (0, [f"torch-{VERSION}+cpu"]), done.stderr


def test_cuda_comes_only_when_asked_for_and_is_then_left_alone(install, tmp_path):
    done, installed = install()
    assert (done.returncode, installed) == (1, [])
    assert "TRAINBED_CUDA=1" in done.stderr and "Traceback" not in done.stderr
    assert install(TRAINBED_CUDA="1")[1] == ["cuda-1", f"torch-{VERSION}"]
    publish(tmp_path / "cpu", "torch", f"{VERSION}+cpu")
    assert install()[1] == ["cuda-1", f"torch-{VERSION}"]


def test_asking_for_cuda_replaces_a_cpu_build(install, tmp_path):
    publish(tmp_path / "pypi", "torch", f"{VERSION}+cpu")
    assert install()[1] == [f"torch-{VERSION}+cpu"]
    assert install(TRAINBED_CUDA="1")[1] == ["cuda-1", f"torch-{VERSION}"]
