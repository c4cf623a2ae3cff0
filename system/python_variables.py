"""The variables without which this Python may not start, as `module load` sets them."""

import os
import re
from pathlib import Path

LIBRARY_PATH = "LD_LIBRARY_PATH"
_HOME = "PYTHONHOME"
START_VARIABLES = (LIBRARY_PATH, _HOME)


def start_variables() -> dict[str, str]:
    """Those that are set, in a form that means the same in any folder."""
    # Not normalised, since `link/..` is not the folder that holds the link.
    found = {}
    if libraries := os.environ.get(LIBRARY_PATH):
        # The loader also splits at a semicolon, and expands $ORIGIN itself.
        entries = re.split("[:;]", libraries)
        absolute = (entry if entry.startswith("$") else str(Path(entry).absolute()) for entry in entries)
        found[LIBRARY_PATH] = os.pathsep.join(absolute)
    if home := os.environ.get(_HOME):
        found[_HOME] = os.pathsep.join(str(Path(entry).absolute()) for entry in home.split(os.pathsep))
    return found
