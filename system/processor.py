"""What this machine's processor is called, to label times that were measured on it."""

import platform
import re
from pathlib import Path


def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)$", listing.read_text() if listing.exists() else "", re.MULTILINE)
    return named[1] if named else platform.machine()
