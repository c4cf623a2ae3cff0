"""The environment variables with which the inside of a run starts, on either clock."""

import os
import site

from trainbed.hostagent.probe.accesses import RECORD
from trainbed.system.commands import SYSTEM_PATH
from trainbed.system.python_variables import start_variables


def inside_environment() -> dict[str, str]:
    """The same for every run, but for where Python finds its libraries and packages, and a point's record."""
    environment = {
        "PATH": SYSTEM_PATH,
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUSERBASE": site.getuserbase(),
        # Ranks are forked, which a library's thread pool does not survive.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        # Freed memory stays mapped: gloo allocates for every collective, and page faults are dear in the guest.
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
        **start_variables(),
    }
    if paths := os.environ.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in paths.split(os.pathsep))
    if RECORD in os.environ:
        environment[RECORD] = os.environ[RECORD]
    return environment
