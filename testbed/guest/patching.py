"""Applies the files in patches/ to the guest's kernel source. The network stack stays stock."""

import re
import subprocess
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.system.commands import SYSTEM_PATH
from trainbed.testbed.guest.source import VARIABLE

# Not by glob, which would give none if the folder were missing, and so a guest with the stock clock.
PATCHES = sorted(path for path in Path(__file__).with_name("patches").iterdir() if path.suffix == ".patch")
# A patch that fixes a bug names the faulty text, since a later release may have fixed the bug itself.
_CONDITION = re.compile(r"^Only-If: (?P<file>\S+) contains (?P<text>.+)$", re.MULTILINE)
_COMMAND = ("patch", "--strip=1", "--force", "--no-backup-if-mismatch", "--reject-file=-")


def apply_patches(tree: Path) -> None:
    """Patch an unpacked source tree, or refuse it: a guest with the stock clock gives wrong numbers."""
    for patch in PATCHES:
        if _is_fixed_already(patch, tree):
            continue
        command = [*_COMMAND, f"--input={patch}"]
        applied = subprocess.run(command, cwd=tree, env={"PATH": SYSTEM_PATH}, capture_output=True, text=True)
        if applied.returncode:
            raise MachineError(
                f"this kernel source does not take {patch}:\n{applied.stdout}{applied.stderr}"
                f"Set {VARIABLE} to the tarball of one that does, such as Linux 6.12.117."
            )


def _is_fixed_already(patch: Path, tree: Path) -> bool:
    condition = _CONDITION.search(patch.read_text())
    if not condition:
        return False
    source = tree / condition["file"]
    return source.exists() and condition["text"] not in source.read_text()
