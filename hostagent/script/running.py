"""The process that runs a `command` job: launches its ranks on their hosts, each with an escort."""

import shutil
import signal
import threading
from collections.abc import Mapping
from pathlib import Path

from trainbed.core.scheme import Scheme
from trainbed.hostagent.probe.line import ADDRESS
from trainbed.hostagent.script.calls import listen
from trainbed.hostagent.script.escort import Escort
from trainbed.hostagent.script.journal import Journal
from trainbed.hostagent.script.launch import Place, launch_ranks, torchrun_variables
from trainbed.hostagent.script.meeting import Meeting
from trainbed.hostagent.script.watch import ScriptWatch
from trainbed.model.plan import Plan
from trainbed.system import libc
from trainbed.system.host_names import name_hosts
from trainbed.system.messages import Mailboxes
from trainbed.workloads.script import ScriptJob

_FIRST_PORT = 29500
_TIME_TO_JOIN_S = {"virtual": 60, "real": 280}  # within the supervisor's own patience


def run_script(
    plan: Plan,
    job: ScriptJob,
    mail: Mailboxes,
    scheme: type[Scheme],
    namespaces: Mapping[str, int],
    scratch: Path,
    preload: Path,
    logs: Path,
) -> None:
    """It never returns."""
    index = [other.name for other in plan.jobs].index(job.name)
    port, ranks = _FIRST_PORT + index, range(len(job.hosts))
    name_hosts({host: plan.network.address(host) for host in plan.network.hosts}, scratch)
    shared = {"CUDA_VISIBLE_DEVICES": "", "TORCH_GLOO_LAZY_INIT": "0"}
    if plan.clock == "virtual":
        # One processor runs all ranks, and OpenMP's threads would spin on it.
        shared |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"} | _private_folder(preload)
    places, listeners = [], []
    for rank, host in enumerate(job.hosts):
        variables = torchrun_variables(job.hosts, rank, job.hosts[0], port)
        variables |= {"GLOO_SOCKET_IFNAME": plan.network.nic(host).interface, ADDRESS: f"@trainbed-{index}-{rank}"}
        identity = list(job.command.identity) or None
        log = str(logs / job.logs[rank])
        places.append(Place(environment=variables, log=log, host=host, namespace=namespaces[host], identity=identity))
        with libc.inside_namespace(namespaces[host]):
            listeners.append(listen(variables[ADDRESS]))
    pids = launch_ranks(job.command, shared, places)
    watch = ScriptWatch(job, pids, [logs / name for name in job.logs], mail.supervisor)
    meeting = Meeting(job.hosts, port)
    escorts = [Escort(plan, job, rank, Journal(job, rank, mail, scheme), meeting, watch.look_again) for rank in ranks]
    for escort, listener in zip(escorts, listeners, strict=True):
        threading.Thread(target=escort.serve, args=(listener,), daemon=True).start()
    watch.follow(escorts, _TIME_TO_JOIN_S[plan.clock])
    while True:
        signal.pause()


def _private_folder(preload: Path) -> dict[str, str]:
    """Variables that point to it. It serves DataLoader's workers too, and any user can write there."""
    (folder := Path("/dev/shm")).mkdir(exist_ok=True)
    libc.mount("tmpfs", folder, "")
    return {"TMPDIR": str(folder), "LD_PRELOAD": str(shutil.copy(preload, folder))}
