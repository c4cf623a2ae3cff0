"""A trace and optional throughput tables in; jobs, skipped rows and notes out."""

from pathlib import Path

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.jobs import Trace


def load_trace(path: Path, profiles: Path | None = None) -> Trace:
    """`profiles` is a throughput table, or a folder with some at any depth."""
    raise InputError(f"{path}: no reader knows its format.")
