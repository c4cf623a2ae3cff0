"""Runs a script's ranks on this machine's loopback, and records what each does in an iteration."""

import os
import selectors
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.core.progress import Progress
from trainbed.core.redaction import Redactor
from trainbed.core.secret_references import masked_command
from trainbed.experiment.jobs.common.executable import find_command
from trainbed.hostagent.probe.channel import ADDRESS
from trainbed.hostagent.script.calls import Call, answer, calls, check_first_group, group_of, listen
from trainbed.hostagent.script.launch import (
    Place,
    await_exit,
    end_rank,
    first_failure,
    launch_ranks,
    torchrun_variables,
)
from trainbed.hostagent.script.output import RankOutput
from trainbed.system.commands import tethered_group
from trainbed.system.libc import pidfd_open
from trainbed.system.processor import processor_name
from trainbed.testbed.setup.machine import examine_script, require
from trainbed.testbed.workspace import open_workspace
from trainbed.workloads.recording import UNSETTLED_ITERATIONS, Mark, Marks, Recording, mismatch, typical_iteration
from trainbed.workloads.script import dtype_of

_SHOWN_LINES = 12
_NO_GPU = "this machine or its torch has neither"


class _Rank:
    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self._marks: list[Mark] = []
        self._places: dict[int, int] = {}  # of this iteration's transfers, by number
        self.iterations: list[Marks] = []
        self.gpu: tuple[str, str] | None = None  # its name and serial number
        self.has_joined = False

    def hear(self, call: Call) -> object:
        self.gpu = tuple(call["gpu"]) if call.get("gpu") else self.gpu
        if call["what"] == "group":
            if not self.has_joined:
                check_first_group(call, self._rank, self._size)
            self.has_joined = True
            return {"batched": [], "follows": False, "counts": False}
        if call["what"] == "transfer":
            self._places[call["number"]] = len(self._marks)
            what = call["kind"], call["bytes"], call["peer"], group_of(call, self._size), call["tag"]
            self._marks.append(Mark(call["spent"], *what, dtype_of(call["dtype"])))
        else:
            self._marks.append(Mark(call["spent"], call["what"], awaits=self._places.get(call.get("number", -1))))
        if call["what"] == "optimizer":
            self.iterations.append(tuple(self._marks))
            self._marks, self._places = [], {}
        return None


def profile_script(words: Sequence[str], size: int, iterations: int, progress: Progress) -> tuple[Recording, list[str]]:
    """And notes. The script is stopped once it has settled and run that many iterations."""
    command, notes = find_command(words, Path.cwd(), {})
    require(examine_script(command), "profile the script")
    ranks, wanted = [_Rank(rank, size) for rank in range(size)], UNSETTLED_ITERATIONS + iterations
    with ExitStack() as stack:
        folder = stack.enter_context(open_workspace()).scratch
        selector = stack.enter_context(selectors.DefaultSelector())
        redactor = Redactor(command.credentials)
        outputs = [RankOutput(Path(os.devnull), folder / f"{rank}.output", redactor) for rank in range(size)]
        places = list(_places(outputs, folder))
        for rank, place in enumerate(places):
            listener = stack.enter_context(listen(place["environment"][ADDRESS]))
            selector.register(listener, selectors.EVENT_READ, (rank, "listener"))
        progress("Starting the script", None)
        group = stack.enter_context(tethered_group())
        pids = launch_ranks(command, {"GLOO_SOCKET_IFNAME": "lo"}, places, outputs, group)
        for rank, pid in enumerate(pids):
            stack.callback(_end, pid)
            watch = pidfd_open(pid)
            selector.register(watch, selectors.EVENT_READ, (rank, "exit"))
            stack.callback(os.close, watch)
        running = size
        while running:
            done = min(len(rank.iterations) for rank in ranks)
            if done >= wanted:
                break
            progress("Running the script", done / wanted)
            for key, _ in selector.select():
                (rank, role), source = key.data, key.fileobj
                if role == "exit":
                    _check_exit(pids, rank, outputs)
                    running -= 1
                    selector.unregister(source)
                elif role == "listener" and isinstance(source, socket.socket):
                    selector.register(stack.enter_context(source.accept()[0]), selectors.EVENT_READ, (rank, "line"))
                elif isinstance(source, socket.socket) and not _serve(source, ranks[rank]):
                    selector.unregister(source)
    return replace(_digest(ranks, wanted, notes), command=masked_command(words)), notes


def _places(outputs: Sequence[RankOutput], folder: Path) -> Iterator[Place]:
    size = len(outputs)
    with socket.socket() as vacancy:
        vacancy.bind(("127.0.0.1", 0))
        port = vacancy.getsockname()[1]
    for rank in range(size):
        variables = torchrun_variables(["localhost"] * size, rank, "127.0.0.1", port) | {
            ADDRESS: str(folder / str(rank))
        }
        yield Place(environment=variables, log=str(outputs[rank].pipe), host=None, namespace=None, identity=None)


def _serve(line: socket.socket, rank: _Rank) -> bool:
    """One call. Returns whether there was one."""
    for call, descriptors in calls(line):
        for descriptor in descriptors:
            os.close(descriptor)
        answer(line, rank.hear(call))
        return True
    return False


def _check_exit(pids: list[int], rank: int, outputs: list[RankOutput]) -> None:
    if await_exit(pids[rank]):
        rank, why = first_failure(pids, outputs, rank, _NO_GPU)
        raise RunError(f"rank {rank} {why} Its output ended:\n" + "\n".join(outputs[rank].last_lines()[-_SHOWN_LINES:]))


def _end(pid: int) -> None:
    end_rank(pid)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _digest(ranks: list[_Rank], wanted: int, notes: list[str]) -> Recording:
    if not all(rank.has_joined for rank in ranks):
        raise RunError("the script never called init_process_group. Profile one that torchrun could run.")
    done = min(wanted, *(len(rank.iterations) for rank in ranks))
    if done <= UNSETTLED_ITERATIONS:
        needed = UNSETTLED_ITERATIONS + 1
        raise RunError(f"a rank made only {done} optimiser steps. Let every rank make at least {needed}.")
    gpus = [rank.gpu for rank in ranks if rank.gpu]
    if len(set(gpus)) < len(gpus):
        raise RunError("ranks shared a GPU, so each one's times include the others'. Give each its own, or use fewer.")
    settled = [[rank.iterations[number] for rank in ranks] for number in range(UNSETTLED_ITERATIONS, done)]
    marks, count = typical_iteration(settled)
    if count < len(settled):
        notes.append(f"Only {count} of {len(settled)} iterations made the same transfers. The others are left out.")
    problem = mismatch(marks)
    if problem:
        notes.append(f"It cannot be replayed, since {problem}. A job of kind command can still be charged from it.")
    return Recording(marks, gpus[0][0] if gpus else f"CPU ({processor_name()})", count)
