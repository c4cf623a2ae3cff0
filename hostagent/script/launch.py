"""Starts a script's ranks with what torchrun would give them, and says how one ended."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypedDict

from trainbed.core import torch_versions
from trainbed.core.errors import RunError
from trainbed.hostagent import probe
from trainbed.hostagent.probe.start import FORK_ORDER, REFUSAL, SUPPORTED, settle
from trainbed.hostagent.script.output import RankOutput
from trainbed.system.commands import describe_exit
from trainbed.system.libc import adopt_orphans
from trainbed.workloads.script import Command

_SITE = Path(probe.__file__).with_name("site")
_AFTERMATH_S = 1
_LOST_PEER = r"Connection (closed|reset)|Broken pipe|DistNetworkError"
_LONGEST_QUOTE = 300
_TORCH = {"series": torch_versions.SERIES, "range": torch_versions.REQUIREMENT, "install": torch_versions.INSTALL}
_ADVICE = (
    (
        r"(?i)nccl|cuda|nvidia|\bgpus?\b",
        "The script asks for NCCL or CUDA, and {where}. Have it choose backend 'gloo' and device 'cpu' where "
        "torch.cuda.is_available() is false.",
    ),
    (r"Read-only file system", "List the folder under the job's `writable`."),
    (r"No module named", "Activate the script's environment first, or name its Python by its full path."),
)


class Place(TypedDict):
    """The arguments of the probe's `settle`."""

    environment: dict[str, str]
    log: str
    host: str | None
    namespace: int | None
    identity: list[int] | None


def torchrun_variables(hosts: Sequence[str], rank: int, master: str, port: int) -> dict[str, str]:
    nodes, local = list(dict.fromkeys(hosts)), Counter(hosts[:rank])[hosts[rank]]
    numbers = {"RANK": rank, "WORLD_SIZE": len(hosts), "ROLE_RANK": rank, "ROLE_WORLD_SIZE": len(hosts)}
    numbers |= {"LOCAL_RANK": local, "LOCAL_WORLD_SIZE": hosts.count(hosts[rank]), "MASTER_PORT": port}
    numbers |= {"GROUP_RANK": nodes.index(hosts[rank]), "GROUP_WORLD_SIZE": len(nodes)}
    numbers |= {"TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 0}
    words = {"MASTER_ADDR": master, "ROLE_NAME": "default", "TORCHELASTIC_RUN_ID": "trainbed"}
    # There is no elastic agent, so rank 0 keeps the store.
    return {name: str(number) for name, number in numbers.items()} | words | {"TORCHELASTIC_USE_AGENT_STORE": "False"}


def launch_ranks(
    command: Command, shared: Mapping[str, str], places: Sequence[Place], outputs: Sequence[RankOutput], group: int = 0
) -> list[int]:
    """Their process ids, as children of this process. Each is in a process group that holds only this job."""
    environment = {"OMP_NUM_THREADS": "1", **command.environment, "PYTHONUNBUFFERED": "1", **shared}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), environment.get("PYTHONPATH")]))
    environment[SUPPORTED] = json.dumps(_TORCH)
    start = partial(subprocess.Popen, command.words, cwd=command.folder, stdin=subprocess.DEVNULL, process_group=group)
    for output in outputs:
        output.start()
    try:
        if not command.is_python:
            ranks = [start(env=environment | p["environment"], preexec_fn=partial(settle, **p)) for p in places]
            for process in ranks:
                process.returncode = 0  # or Popen would reap it
            return [process.pid for process in ranks]
        adopt_orphans()
        with (
            tempfile.TemporaryFile("w+") as order,
            tempfile.TemporaryFile() as pids,
            open(places[0]["log"], "ab") as log,
        ):
            json.dump({"preload": command.preload, "places": places, "report": pids.fileno()}, order)
            order.seek(0)
            kept = [order.fileno(), pids.fileno(), *(p["namespace"] for p in places if p["namespace"] is not None)]
            environment[FORK_ORDER] = str(order.fileno())
            code = start(env=environment, pass_fds=kept, stdout=log, stderr=log).wait()
            pids.seek(0)
            report = pids.read()
        if code or not report:
            raise RunError(f"its Python {_explain_exit(code, outputs[0], 'it has neither')}")
        return list(json.loads(report))
    except (OSError, subprocess.SubprocessError) as error:
        raise RunError(f"cannot start {command.words[0]}: {error}.") from None


def await_exit(pid: int) -> int:
    """Its exit status. It is not reaped, so its process id stays its own."""
    info = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert info
    return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status


def end_rank(pid: int) -> None:
    """With whatever it has started."""
    with suppress(ProcessLookupError):
        os.killpg(os.getpgid(pid), signal.SIGKILL)


def first_failure(pids: Sequence[int], outputs: Sequence[RankOutput], failed: int, why_no_gpu: str) -> tuple[int, str]:
    """The rank to blame, and how it ended. One that only lost its connection may have been the first to exit."""
    time.sleep(_AFTERMATH_S)
    ended = [rank for rank, pid in enumerate(pids) if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)]
    codes = {rank: await_exit(pids[rank]) for rank in (failed, *ended)}
    accounts = {rank: _explain_exit(code, outputs[rank], why_no_gpu) for rank, code in codes.items() if code}
    blamed = min(accounts, key=lambda rank: bool(re.search(_LOST_PEER, accounts[rank])))
    return blamed, accounts[blamed]


def _explain_exit(code: int, output: RankOutput, why_no_gpu: str) -> str:
    lines = [line for line in output.last_lines() if line.strip("^~ ")]
    if code < 0 or not lines:
        hint = " If memory ran out, raise the job's `memory`." if code == -signal.SIGKILL else ""
        return f"{describe_exit(code)}.{hint}"
    if lines[-1].startswith(REFUSAL):
        return f"was stopped: {lines[-1]} (for a GPU, leave out --index-url)."
    # torch prints its own warnings after the traceback.
    place = max((n for n, line in enumerate(lines) if re.match(r"[\w.]*(Error|Exception)\b", line)), default=None)
    last = lines[-1 if place is None else place]
    cause = f"{lines[place - 1]} {last}" if place else last  # with the line that raised it
    advice = next((text.format(where=why_no_gpu) for pattern, text in _ADVICE if re.search(pattern, cause)), "")
    return f"{describe_exit(code)}: {last[:_LONGEST_QUOTE].rstrip('.')}. {advice}".rstrip()
