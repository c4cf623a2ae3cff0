"""What tells one Trainbed from another, for when results may be reused or mixed."""

import hashlib
import importlib
from functools import cache
from importlib import metadata
from pathlib import Path

from trainbed.testbed.guest.kernel import recipe_id

# In a checkout the code changes while the version stands still. These folders decide what a run measures.
_MEASURING = ("testbed", "controller", "hostagent", "model", "topologies", "workloads", "system", "core")


@cache
def trainbed_identity() -> str:
    code = hashlib.sha256()
    for package in _MEASURING:
        for path in sorted(Path(importlib.import_module(f"trainbed.{package}").__path__[0]).rglob("[!.]*.py")):
            code.update(path.read_bytes())
    return f"{metadata.version('trainbed')} (code {code.hexdigest()[:12]}, guest {recipe_id()})"
