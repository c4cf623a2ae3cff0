"""Environments like this one, but with no torch, with another, or as `module load` gives them."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest


def make_python(home, torch=None):
    """Its packages are links to those here. Its torch, if a version is given, has nothing but that version."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("torch", "functorch")):
            (site / entry.name).symlink_to(entry)
    if torch:
        (site / "torch").mkdir()
        (site / "torch/__init__.py").write_text(f"__version__ = {torch!r}\n")
        (site / f"torch-{torch}.dist-info").mkdir()
        (site / f"torch-{torch}.dist-info/METADATA").write_text(f"Name: torch\nVersion: {torch}\n")
    return home / "bin/python"


def make_module(module):
    """This Python, with one of its libraries under a name that only the module's folder has."""
    original = Path(sys.executable).resolve()
    linked = subprocess.run(["ldd", original], capture_output=True, text=True).stdout
    if not (library := re.search(r"(lib(?:python|expat|z)\S*) => (\S+)", linked)):
        pytest.skip("this Python has no library of its own")
    renamed = f"mod{library[1][3:]}"
    for name in "bin", "libraries":
        (module / name).mkdir()
    (module / "libraries" / renamed).symlink_to(library[2])
    # The system's programs would fail on these: tc, and Open vSwitch.
    for name in "libmnl.so.0", "libunbound.so.8":
        (module / "libraries" / name).write_text("not for the system's programs")
    python = module / "bin/python"
    python.write_bytes(original.read_bytes().replace(f"{library[1]}\0".encode(), f"{renamed}\0".encode()))
    python.chmod(0o755)
    (module / "pyvenv.cfg").write_text(f"home = {original.parent}\n")
    (module / "lib").symlink_to(Path(sys.prefix, "lib"))
    assert subprocess.run([python, "-V"], capture_output=True).returncode == 127
    return module


def python_of(module, *arguments):
    """With a relative entry, which means nothing in the folders that a run works in."""
    environment = os.environ | {"LD_LIBRARY_PATH": "libraries"}
    command = [module / "bin/python", *map(str, arguments)]
    done = subprocess.run(command, cwd=module, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done
