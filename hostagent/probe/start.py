"""Makes one Python into all of a job's ranks, each on its host, and attaches the probe once torch has been imported."""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.util
import json
import os
import re
import shlex
import socket
import sys
from contextlib import suppress
from typing import Any

from .accesses import RECORD, Recorder

FORK_ORDER = "TRAINBED_FORK"
_CLONE_NEWUTS = 0x04000000
_CLONE_NEWNET = 0x40000000
SUPPORTED = "TRAINBED_TORCH"  # as JSON: the series, their range in pip's words, and how to install one of them
REFUSAL = "Trainbed needs"
_GIVEN = os.environ.get(SUPPORTED)  # read before the script can change it, and before its own reads are recorded


def begin() -> None:
    recorder = Recorder(os.environ[RECORD]) if RECORD in os.environ else None
    if recorder:
        recorder.watch_files()
        recorder.watch_variables()
    if order := os.environ.pop(FORK_ORDER, None):
        with open(int(order), encoding="utf-8") as file:
            _become_ranks(**json.load(file))
    if "torch" in sys.modules:
        _attach(recorder)
    else:
        sys.meta_path.insert(0, _AfterTorch(recorder))


def _become_ranks(preload: list[str], places: list[dict[str, Any]], report: int) -> None:
    """Returns in each rank, where Python goes on to the script. Ranks so share one import of torch, and its memory."""
    for name in preload:
        with suppress(Exception):  # if the script needs it, it will meet the same error
            importlib.import_module(name)
    gc.freeze()
    pids = []
    for place in places:
        if pid := os.fork():
            pids.append(pid)
            continue
        os.close(report)
        settle(**place)
        for other in places:
            if other["namespace"] is not None:
                with suppress(OSError):  # ranks may share one
                    os.close(other["namespace"])
        _seed_afresh()
        return
    os.write(report, json.dumps(pids).encode())
    os._exit(0)


def _seed_afresh() -> None:
    """As in separate processes, ranks that set no seed draw different numbers."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if random := sys.modules.get("numpy.random"):
        random.seed()


def _attach(recorder: Recorder | None) -> None:
    _refuse_unsupported(str(sys.modules["torch"].__version__))
    from .groups import watch_groups

    watch_groups()
    if recorder:
        recorder.watch_saves(sys.modules["torch"])


class _AfterTorch:
    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name != "torch" or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # libraries look torch up without importing it
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_attach(module: object) -> None:
                load(module)
                _attach(self._recorder)

            spec.loader.exec_module = load_and_attach
        return spec


def settle(
    environment: dict[str, str], log: str, host: str | None, namespace: int | None, identity: list[int] | None
) -> None:
    """`identity` is a user id, followed by group ids. Without a `host` the process stays on this machine."""
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.environ.update(environment)
    if host:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.setns(namespace, _CLONE_NEWNET) or libc.unshare(_CLONE_NEWUTS):
            # Python would print an exception, and go on to run the script in the wrong place.
            os.write(2, f"cannot enter {host}: {os.strerror(ctypes.get_errno())}\n".encode())
            os._exit(1)
        socket.sethostname(host)
    if identity:
        os.setgroups(identity[1:])
        os.setgid(identity[1])
        os.setuid(identity[0])


def _refuse_unsupported(version: str) -> None:
    """A torch that the probe does not know. Trainbed cannot ask beforehand which Python a wrapper will run."""
    if _GIVEN is None:  # the script has started this process with an environment of its own
        return
    known = json.loads(_GIVEN)
    series = re.match(r"\d+\.\d+", version)
    if series and series[0] in known["series"]:
        return
    fix = f"{shlex.quote(sys.executable)} {known['install']}"
    print(f"{REFUSAL} {known['range']}, and this script has {version}. Run: {fix}", file=sys.stderr, flush=True)
    os._exit(1)  # a script may catch any exception of its import
