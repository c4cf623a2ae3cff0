"""Finds this user's live network."""

import os
import time
from pathlib import Path

from trainbed.core.errors import InputError
from trainbed.core.units import SECOND
from trainbed.testbed.workspace import live_workspaces

_POLL_S = 0.05


def find_socket(network: int | None, patience: int = 0) -> Path:
    """`network` is the process id of the command that made it. One that is still being built is waited for."""
    deadline = time.monotonic() + patience / SECOND
    while True:
        live = {info.pid: (workspace, info) for workspace, info in live_workspaces()}
        listing = "".join(f"\n  --network {pid}    {info.title}" for pid, (_, info) in live.items())
        if network is None and len(live) > 1:
            raise InputError(f"{len(live)} networks are live. Choose one:{listing}")
        network = network or next(iter(live), None)
        if network in live:
            workspace, _ = live[network]
            if workspace.socket.exists():
                return workspace.socket
        elif time.monotonic() >= deadline:
            raise InputError(f"no network {network} is live. These are:{listing}" if live else _none_live())
        time.sleep(_POLL_S)


def _none_live() -> str:
    other_user = "without sudo, leave sudo out" if os.geteuid() == 0 else "with sudo, use sudo"
    return (
        "no network is live. Start one in another terminal, with `trainbed shell FILE` or `trainbed run FILE --clock "
        f"real`. If you started it {other_user} here too. A run on the virtual clock cannot be entered."
    )
