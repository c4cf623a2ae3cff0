"""The first program inside a run. It becomes the supervisor, whose imports must be trimmed before they start."""

import os

from trainbed.hostagent.probe.accesses import RECORD, Recorder
from trainbed.testbed.supervision.lean_libraries import import_supervisor

if __name__ == "__main__":
    supervisor = import_supervisor()
    if RECORD in os.environ:
        Recorder(os.environ[RECORD]).watch_files()
    supervisor.main()
