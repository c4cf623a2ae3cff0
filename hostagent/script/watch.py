"""Sees a script's ranks to their end, and tells the supervisor what it should know of their times."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from trainbed.core.errors import RunError
from trainbed.core.findings import Finding, note, untrustworthy, warning
from trainbed.hostagent.script.launch import await_exit, end_rank, first_failure
from trainbed.hostagent.script.output import RankOutput
from trainbed.hostagent.script.probe_handler import ProbeHandler
from trainbed.system.messages import Mailbox, ScriptState
from trainbed.workloads.script import ScriptJob

_NO_GPU = "Trainbed has only gloo on CPUs, whose TCP it can measure"
_GRACE_S, _GRACE_STEP_S = 60, 0.01  # for a rank that is saving a checkpoint when another is stopped
_USUAL_LAG = 2  # iterations by which one rank may be ahead while the script runs
_FEW_PASSES = 3


class ScriptWatch:
    def __init__(self, job: ScriptJob, pids: Sequence[int], outputs: Sequence[RankOutput], supervisor: Mailbox) -> None:
        self._job, self._pids, self._outputs, self._supervisor = job, pids, outputs, supervisor
        self._news: SimpleQueue[int | None] = SimpleQueue()  # a rank that has exited, or any other change
        self._running = set(range(len(pids)))
        self._handlers: Sequence[ProbeHandler] = ()

    def look_again(self) -> None:
        self._news.put(None)

    def follow(self, handlers: Sequence[ProbeHandler], time_to_join_s: float) -> None:
        self._handlers = handlers
        for rank in self._running:
            threading.Thread(target=self._await_exit, args=(rank,), daemon=True).start()
        deadline, doubts = time.monotonic() + time_to_join_s, list[Finding]()
        while self._running and not self._has_done_enough():
            has_joined = all(handler.has_joined for handler in handlers)
            if not has_joined and time.monotonic() >= deadline:
                raise RunError(self._never_joined(time_to_join_s))
            self._take_news(None if has_joined else max(deadline - time.monotonic(), 0))
            before, doubts = doubts, list(self._doubts(_USUAL_LAG))
            if doubts != before:  # `duration` may end the run at any time
                self._supervisor.post(ScriptState(self._job.name, False, tuple(doubts)))
        deadline = time.monotonic() + _GRACE_S
        while not all(handlers[rank].is_at_rest for rank in self._running) and time.monotonic() < deadline:
            self._take_news(_GRACE_STEP_S)
        for pid in self._pids:
            end_rank(pid)
        for output in self._outputs:
            output.await_end()
        self._close()

    def _await_exit(self, rank: int) -> None:
        await_exit(self._pids[rank])
        self._news.put(rank)

    def _has_done_enough(self) -> bool:
        handlers = self._handlers
        return any(handler.is_stopped for handler in handlers) and all(handlers[rank].is_done for rank in self._running)

    def _take_news(self, timeout_s: float | None) -> None:
        with suppress(Empty):
            rank = self._news.get(timeout=timeout_s)
            if rank is None:
                return
            if await_exit(self._pids[rank]):
                rank, why = first_failure(self._pids, self._outputs, rank, _NO_GPU)
                where = f"Its output is in logs/{self._job.logs[rank]}."
                raise RunError(f"rank {rank}, on {self._job.hosts[rank]}, {why} {where}")
            self._running.remove(rank)

    def _never_joined(self, waited_s: float) -> str:
        if gone := sorted(set(range(len(self._pids))) - self._running):
            return f"rank {gone[0]} ended without joining the others. Its output is in logs/{self._job.logs[gone[0]]}."
        return (
            f"its ranks had not all passed init_process_group after {waited_s:.0f} s. Check that the script leaves "
            f"MASTER_ADDR as it is, since 'localhost' is each rank's own host, and see logs/{self._job.logs[-1]}."
        )

    def _close(self) -> None:
        handlers = self._handlers
        for handler in handlers:
            handler.is_silent.wait(1)
        starts = [threading.Thread(target=handler.start, args=({},)) for handler in handlers if not handler.has_joined]
        for thread in starts:
            thread.start()
        for thread in starts:
            thread.join()
        state = ScriptState(self._job.name, True, (*self._on_ending(), *self._doubts(0)))
        is_one_iteration = not any(self._counts())
        for handler in handlers:
            if is_one_iteration:
                handler.reporter.end_iteration(handler.reporter.last_end)
            handler.reporter.flush()
            handler.reporter.job_ended()
        self._supervisor.post(state)

    def _counts(self) -> list[int]:
        return [handler.reporter.iteration for handler in self._handlers]

    def _on_ending(self) -> Iterator[Finding]:
        job, most = self._job, max(self._counts())
        script = f"The script of job '{job.name}'"
        if not self._handlers[0].has_joined:
            text = f"{script} never called init_process_group, so it ran before the start, and nothing of it was timed."
            yield warning("untimed-script", text, job.name)
        elif not most:
            text = f"{script} never reached `iteration: {job.boundary}`, so its whole run counts as one iteration."
            yield warning("one-iteration", text, job.name)
        elif any(handler.is_stopped for handler in self._handlers):
            text = f"{script} was stopped after its `iterations`. What its next forward pass sent is in the counters."
            yield note("script-stopped", text, job.name)
        elif job.iterations and most < job.iterations:
            yield note("cut-short", f"{script} ended after {most} of its {job.iterations} `iterations`.", job.name)

    def _doubts(self, lag: int) -> Iterator[Finding]:
        counts, job = self._counts(), f"job '{self._job.name}'"
        is_silent = len(set(self._job.hosts)) > 1 and not any(handler.reporter.has_sent for handler in self._handlers)
        if is_silent and min(counts) >= lag:  # while the script runs, a rank may be about to send
            problem = (
                f"{job} is on several hosts, but its ranks sent each other nothing through torch.distributed. Check "
                "that the script calls init_process_group, and that its library is set to train on CPUs together"
            )
            yield untrustworthy("silent-job", problem, self._job.name)
        if max(counts) - min(counts) > lag:
            problem = (
                f"ranks {counts.index(max(counts))} and {counts.index(min(counts))} of {job} ended different numbers "
                "of iterations, which may not mean the same. Choose an `iteration` that all ranks share"
            )
            yield untrustworthy("unequal-iterations", problem, self._job.name)
        if any(handler.mostly_strayed for handler in self._handlers):
            problem = f"most iterations of {job} did not follow its `profile`. Profile the same command again"
            yield untrustworthy("off-profile", problem, self._job.name)
        if any(0 < _FEW_PASSES * handler.most_passes < handler.passes for handler in self._handlers):
            problem = f"{job} trained on after its first optimiser's last step, untimed. Use 'iteration: backward'"
            yield untrustworthy("untimed-training", problem, self._job.name)
