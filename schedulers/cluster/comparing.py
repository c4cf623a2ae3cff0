"""A trace on one cluster under several policies: what `trainbed cluster` does."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean, median
from typing import Any

from trainbed.core.errors import InputError, suggest
from trainbed.core.percentiles import percentile
from trainbed.schedulers.cluster.baselines import Fifo, Sjf, Tiresias
from trainbed.schedulers.cluster.castor import Castor
from trainbed.schedulers.cluster.defaults import GPU_TYPES, gpu_name
from trainbed.schedulers.cluster.hardware import USUAL_GPUS_PER_NODE, Pool
from trainbed.schedulers.cluster.jobs import Job, Trace
from trainbed.schedulers.cluster.pair_rule import FirstFitSharing, PairRuleSharing
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.schedule import Outcome, Schedule
from trainbed.schedulers.cluster.simulator import simulate
from trainbed.schedulers.cluster.state import Placer, packed
from trainbed.schedulers.cluster.unknown_gpus import check_speeds, memory_notes
from trainbed.schedulers.cluster.world import World

POLICIES: Mapping[str, Callable[[], Policy]] = {
    "castor": Castor,
    "fifo": Fifo,
    "sjf": Sjf,
    "tiresias": Tiresias,
    "sjf-ffs": FirstFitSharing,
    "castor-pair": PairRuleSharing,
}
MOST_GPUS = 1_000_000
_WORST_SLOWDOWN = 100


@dataclass(frozen=True)
class ClusterResult:
    trace: Trace
    pool: Pool
    world: World
    schedules: Mapping[str, Schedule]
    policy_notes: tuple[str, ...] = ()

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints. The figures at its top level are the first policy's."""
        policies = {name: self._figures(schedule) for name, schedule in self.schedules.items()}
        first = next(iter(policies))
        return {
            "jobs": len(self.trace.jobs),
            "skipped": len(self.trace.skipped),
            "policy": first,
            **policies[first],
            "policies": policies,
            "gpus": self.pool.gpus,
            "gpu_type": self.pool.gpu_type,
            "offered_load": offered_load(self.trace, self.pool),
            "trace_format": self.trace.format,
            "skipped_reasons": self.trace.explain_skipped(),
            "notes": [*self.trace.notes, *self.policy_notes, *self._notes(policies)],
        }

    def _figures(self, schedule: Schedule) -> dict[str, Any]:
        done, jcts = schedule.finished, sorted(schedule.jcts_s)
        return {
            "finished": len(done),
            "refused": len(schedule.refused),
            "mean_jct_s": schedule.mean_jct_s,
            "median_jct_s": median(jcts) if jcts else None,
            "p99_jct_s": percentile(jcts, 99) if jcts else None,
            "mean_wait_s": fmean(outcome.waited_s or 0 for outcome in done) if done else None,
            "makespan_s": max(o.end_s or 0 for o in done) - schedule.outcomes[0].job.arrival if done else None,
            "shared": sum(any(segment.partners for segment in o.segments) for o in schedule.outcomes),
            "accumulated": sum(map(_accumulated, done)),
            "restarts": sum(outcome.restarts for outcome in schedule.outcomes),
            "measured_sharing": _measured_share(schedule),
            "refusals": _refusals(schedule),
        }

    def _notes(self, policies: Mapping[str, Mapping[str, Any]]) -> list[str]:
        notes = []
        if self.pool.gpu_type != self.trace.gpu:
            notes.append(
                f"The trace's durations are for {self.trace.gpu} GPUs. They are scaled to {self.pool.gpu_type} by its "
                "throughput table where there is one, and otherwise by an assumed ratio."
            )
        notes += memory_notes([self.pool.gpu_type])
        shares = {name: p["measured_sharing"] for name, p in policies.items() if p["measured_sharing"] is not None}
        assumed = f"are assumed to run {self.world.assumed_slowdown:g} times slower each (--slowdown)"
        if any(shares.values()):
            listed = ", ".join(f"{share:.0%} under {name}" for name, share in shares.items())
            notes.append(
                "Measured pairs, each at its nearest measured sub-batches, cover this much of the time spent sharing: "
                f"{listed}. Other pairs {assumed}."
            )
        elif shares:
            notes.append(f"No measured pair applies, so jobs that share a GPU {assumed}. The ranking depends on it.")
        if any(p["restarts"] for p in policies.values()):
            notes.append(f"A preempted job is assumed to need {self.world.restart_s:g} s to restart (--restart).")
        if len({frozenset(o.job.name for o in s.refused) for s in self.schedules.values()}) > 1:
            notes.append("The policies refused different jobs, so their times are not of the same jobs.")
        return notes


def make_pool(trace: Trace, gpus: int, gpu_type: str | None = None, gpus_per_node: int = USUAL_GPUS_PER_NODE) -> Pool:
    for option, count in ("--gpus", gpus), ("--gpus-per-node", gpus_per_node):
        if not isinstance(count, int) or not 1 <= count <= MOST_GPUS:
            raise InputError(f"{option} {count}: it is not a count of GPUs. Use 1 to {MOST_GPUS:,}.")
    name = gpu_name(gpu_type) if gpu_type else trace.gpu
    in_trace = {gpu for job in trace.jobs for gpu in (job.gpu, *job.speeds.tables)}
    if name not in {trace.gpu, *in_trace, *GPU_TYPES}:
        raise InputError(f"--gpu-type {gpu_type}: there is no such type. {suggest(name, GPU_TYPES)}")
    check_speeds(trace.jobs, [name])
    return Pool("cluster", name, gpus, gpus_per_node)


def make_world(slowdown: float, restart_s: float, measured_pairs: bool = True) -> World:
    if not 1 <= slowdown <= _WORST_SLOWDOWN:
        raise InputError(
            f"--slowdown {slowdown:g}: it is how many times as long a job takes on a shared GPU. "
            f"Use 1 to {_WORST_SLOWDOWN}, as in 1.5."
        )
    if not 0 <= restart_s < math.inf:
        raise InputError(f"--restart {restart_s:g}s: it is not a delay. Use 0s or more, as in 30s.")
    return World(restart_s, slowdown, measured_pairs)


def compare_policies(
    trace: Trace,
    pool: Pool,
    world: World,
    policies: Mapping[str, Policy],
    placer: Callable[[], Placer] = lambda: packed,
) -> ClusterResult:
    """`placer` makes one for each policy."""
    refusal = partial(_misfit, pool=pool)
    schedules = {
        name: simulate(trace.jobs, [pool], world, policy, name=name, placer=placer(), refusal=refusal)
        for name, policy in policies.items()
    }
    notes = tuple(policy.describe_queues() for policy in policies.values() if isinstance(policy, Tiresias))
    return ClusterResult(trace, pool, world, schedules, notes)


def offered_load(trace: Trace, pool: Pool) -> float | None:
    """The GPU-time that the jobs ask for, over what the cluster has between the first and last arrival."""
    jobs = [job for job in trace.jobs if not _misfit(job, pool)]
    span = max(job.arrival for job in jobs) - min(job.arrival for job in jobs) if jobs else 0
    asked = sum(job.gpus * job.iterations / job.rate(pool.gpu_type, job.gpus) for job in jobs)
    return asked / (span * pool.gpus) if span else None


def _accumulated(outcome: Outcome) -> bool:
    """Whether the job ever took more accumulation steps than it needs alone."""
    return any(s.steps > min(outcome.job.step_choices(s.gpu_type, len(s.gpus))) for s in outcome.segments)


def _measured_share(schedule: Schedule) -> float | None:
    """Of the time that jobs spent sharing, the part in which a measured slowdown set their pace."""
    segments = [segment for outcome in schedule.outcomes for segment in outcome.segments if segment.partners]
    shared = sum(segment.end_s - segment.start_s for segment in segments)
    measured = sum(segment.end_s - segment.start_s for segment in segments if segment.slowdown_measured)
    return measured / shared if shared else None


def _misfit(job: Job, pool: Pool) -> str | None:
    if job.gpus > pool.gpus:
        return f"it asks for {job.gpus:,} GPUs and the cluster has {pool.gpus:,}"
    if not job.step_choices(pool.gpu_type, job.gpus):
        return f"one sample of {job.model} does not fit in the memory of a {pool.gpu_type}"
    return None


def _refusals(schedule: Schedule) -> list[dict[str, Any]]:
    counts = Counter(outcome.refusal for outcome in schedule.refused)
    firsts = {outcome.refusal: outcome.job.name for outcome in reversed(schedule.refused)}
    return [{"reason": reason, "jobs": count, "first": firsts[reason]} for reason, count in counts.most_common()]
