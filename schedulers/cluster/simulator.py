"""The event-driven simulator of GPU clusters, which every policy runs on."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from trainbed.core.errors import InputError, TrainbedError
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.schedule import Schedule
from trainbed.schedulers.cluster.state import ClusterState, DecisionError, Placer, packed
from trainbed.schedulers.cluster.world import World

_MOST_IDLE_WAKES = 100_000
_OWN_CODE = str(Path(__file__).parent.parent)


def simulate(
    jobs: Iterable[Job],
    pools: Sequence[Pool],
    world: World,
    policy: Policy,
    *,
    name: str | None = None,
    placer: Placer = packed,
    refusal: Callable[[Job], str | None] = lambda job: None,
) -> Schedule:
    """Run every job to its end or refusal. A job for which `refusal` gives a reason never reaches the policy."""
    name = name or type(policy).__name__
    coming = sorted(jobs, key=lambda job: job.arrival)[::-1]
    for repeated, count in Counter(job.name for job in coming).most_common(1):
        if count > 1:
            raise InputError(f"{count} jobs are called '{repeated}'. Give each its own name.")
    state = ClusterState(pools, world, placer)
    idle_wakes = 0
    while coming or state._waiting or state._running:
        now = min(coming[-1].arrival if coming else math.inf, state._next_event())
        if now == math.inf or idle_wakes > _MOST_IDLE_WAKES:
            waiting = state.waiting or state.running
            raise DecisionError(
                f"policy '{name}' never lets job '{waiting[0].name}' end ({len(waiting)} jobs are left at "
                f"{state.now:,.0f} s, and no more arrive). Start each job or refuse it, and let it outlast its restart."
            )
        state._advance(now)
        while coming and coming[-1].arrival <= now:
            job = coming.pop()
            state._admit(job, refusal(job))
        has_progress = coming or state.arrived or state.ended or state._trained
        idle_wakes = 0 if has_progress else idle_wakes + 1
        _ask(policy, name, state)
    return Schedule(name, tuple(pools), state._outcomes())


def _ask(policy: Policy, name: str, state: ClusterState) -> None:
    try:
        returned: object = policy.schedule(state)
        if returned is not None:
            raise DecisionError(f"schedule() returned {returned!r}. Decide by calling state.start(); return nothing.")
    except DecisionError as error:
        raise DecisionError(f"{_users_line(error)}policy '{name}' at {state.now:,.1f} s: {error}") from None
    except TrainbedError:
        raise
    except Exception as error:
        place = _users_line(error)
        if not place:
            raise
        raise DecisionError(f"{place}policy '{name}' raised {error!r} at {state.now:,.1f} s.") from error


def _users_line(error: Exception) -> str:
    """The last line of the policy's own file that the error came through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_OWN_CODE)]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
