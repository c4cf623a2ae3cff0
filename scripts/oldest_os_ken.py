"""The oldest os-ken that setup.cfg allows, kept beside the installed one once the two differ."""

import configparser
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version


def oldest_release() -> Version:
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parent.parent / "setup.cfg", encoding="utf-8")
    (line,) = (line for line in setup["options"]["install_requires"].splitlines() if line.startswith("os-ken"))
    (floor,) = (bound.version for bound in Requirement(line).specifier if bound.operator == ">=")
    return Version(floor)


def _folder() -> Path:
    return Path(sys.prefix, f"os-ken-{oldest_release()}")


def is_available() -> bool:
    return Version(metadata.version("os-ken")) == oldest_release() or (_folder() / "os_ken").is_dir()


def install_oldest() -> None:
    if not is_available():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, "--target", _folder(), f"os-ken=={oldest_release()}"], check=False)


def environment_with_oldest() -> dict[str, str]:
    """A run passes PYTHONPATH on to its controller."""
    return os.environ | ({"PYTHONPATH": str(_folder())} if _folder().exists() else {})
