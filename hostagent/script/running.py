"""The process that runs a `command` job: launches its ranks on their hosts, and sees them to their end."""

import signal
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from trainbed.core.errors import RunError
from trainbed.core.scheme import Scheme
from trainbed.hostagent.probe.line import ADDRESS
from trainbed.hostagent.script.calls import listen
from trainbed.hostagent.script.escort import Escort
from trainbed.hostagent.script.journal import Journal
from trainbed.hostagent.script.launch import Place, await_exit, end_rank, explain_exit, launch_ranks, torchrun_variables
from trainbed.hostagent.script.meeting import Meeting
from trainbed.model.plan import Plan
from trainbed.system import libc
from trainbed.system.host_names import name_hosts
from trainbed.system.messages import Mailboxes, ScriptEnded
from trainbed.workloads.script import ScriptJob

_FIRST_PORT = 29500
_NO_GPU = "Trainbed has only gloo on CPUs, whose TCP it can measure"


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
        libc.mount("tmpfs", _made(Path("/dev/shm")), "")  # for DataLoader's workers
        # One processor runs all ranks, and OpenMP's threads would spin on it.
        shared |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TMPDIR": str(scratch), "LD_PRELOAD": str(preload)}
    places, listeners = [], []
    for rank, host in enumerate(job.hosts):
        variables = torchrun_variables(job.hosts, rank, job.hosts[0], port)
        variables |= {"GLOO_SOCKET_IFNAME": plan.network.nic(host).interface, ADDRESS: f"@trainbed-{index}-{rank}"}
        where = {"host": host, "namespace": namespaces[host], "identity": list(job.command.identity) or None}
        places.append(Place(environment=variables, log=str(logs / job.logs[rank]), **where))  # type: ignore[typeddict-item]
        with libc.inside_namespace(namespaces[host]):
            listeners.append(listen(variables[ADDRESS]))
    pids = launch_ranks(job.command, shared, places)
    news: SimpleQueue[tuple[int, int] | None] = SimpleQueue()  # a rank's exit status, or that one is done or stopped
    meeting = Meeting(job.hosts, port)
    escorts = [Escort(plan, job, r, Journal(job, r, mail, scheme), meeting, partial(news.put, None)) for r in ranks]
    for rank in ranks:
        threading.Thread(target=escorts[rank].serve, args=(listeners[rank],), daemon=True).start()
        threading.Thread(target=_await_exit, args=(pids[rank], rank, news), daemon=True).start()
    _follow(job, escorts, news, logs)
    for pid in pids:
        end_rank(pid)
    mail.supervisor.post(_close(job, escorts))
    while True:
        signal.pause()


def _made(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    return folder


def _await_exit(pid: int, rank: int, news: "SimpleQueue[tuple[int, int] | None]") -> None:
    news.put((rank, await_exit(pid)))


def _follow(job: ScriptJob, escorts: list[Escort], news: "SimpleQueue[tuple[int, int] | None]", logs: Path) -> None:
    running = set(range(len(escorts)))
    while running:
        # The peers of a stopped rank may wait for it for ever, so they only finish their own last iteration.
        if any(escort.is_stopped for escort in escorts) and all(escorts[rank].is_done for rank in running):
            return
        if not (ending := news.get()):
            continue
        rank, code = ending
        if code:
            why = explain_exit(code, logs / job.logs[rank], _NO_GPU)
            raise RunError(f"rank {rank}, on {job.hosts[rank]}, {why} Its output is in logs/{job.logs[rank]}.")
        running.remove(rank)
        if not escorts[rank].has_joined and any(escort.has_joined for escort in escorts):
            raise RunError(f"rank {rank} ended without joining the others. Its output is in logs/{job.logs[rank]}.")


def _close(job: ScriptJob, escorts: list[Escort]) -> ScriptEnded:
    for escort in escorts:
        escort.is_silent.wait(1)
    if not any(escort.has_joined for escort in escorts):
        starts = [threading.Thread(target=escort.start, args=({},)) for escort in escorts]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, starts))
    counts = [escort.journal.iteration for escort in escorts]
    for escort in escorts:
        if not any(counts):
            escort.journal.end_iteration(escort.journal.last_end)
        escort.journal.flush()
        escort.journal.job_ended()
    return ScriptEnded(job.name, tuple(_notes(job, escorts, counts)), tuple(_doubts(job, escorts, counts)))


def _notes(job: ScriptJob, escorts: list[Escort], counts: list[int]) -> Iterator[str]:
    script = f"The script of job '{job.name}'"
    if not escorts[0].has_joined:
        yield f"{script} never called init_process_group, so it ran before the start, and nothing of it was timed."
    elif not any(counts):
        yield f"{script} never reached `iteration: {job.boundary}`, so its whole run counts as one iteration."
    elif any(escort.is_stopped for escort in escorts):
        yield f"{script} was stopped after its `iterations`."
    elif job.iterations and max(counts) < job.iterations:
        yield f"{script} ended after {max(counts)} of its {job.iterations} `iterations`."


def _doubts(job: ScriptJob, escorts: list[Escort], counts: list[int]) -> Iterator[str]:
    if min(counts) != max(counts):
        fewest, most = counts.index(min(counts)), counts.index(max(counts))
        yield (
            f"rank {most} of job '{job.name}' ended {max(counts)} iterations and rank {fewest} {min(counts)}, so they "
            "may not mean the same. Choose an `iteration` that all ranks share"
        )
    # A few may, such as those that log or evaluate.
    if 2 * (strayed := max(escort.strayed for escort in escorts)) > max(counts):
        yield f"{strayed} iterations of job '{job.name}' did not follow its `profile`. Profile the same command again"
