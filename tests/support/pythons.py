"""Environments like this one, but with no torch or with another."""

import subprocess
import sys
import sysconfig
from pathlib import Path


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


def trainbed_under(python, *arguments, **options):
    command = [python, "-P", "-m", "trainbed", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
