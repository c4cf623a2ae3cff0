"""Lets a scheme order the gradients of the jobs that have layers, and says which jobs have none."""

import re
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from trainbed.core.errors import InputError
from trainbed.core.gradient_order import BackwardPass, GradientInfo, Partition, order_problems
from trainbed.core.scheme import Scheme
from trainbed.core.units import SECOND, format_size
from trainbed.model.flow.ring import segments
from trainbed.topologies.network import Network
from trainbed.topologies.routes import Routes
from trainbed.workloads.program import Job
from trainbed.workloads.reordering import reordered_program
from trainbed.workloads.training import TrainingJob

_MOST_NAMED = 4
_SMALL_SUM = 500_000  # at 200 kB, VGG16 ran 8% slower on packets than at 800 kB


def reorder_jobs(
    jobs: Sequence[Job], scheme: Scheme, network: Network, scale: int
) -> tuple[tuple[Job, ...], list[str]]:
    """The jobs as they will run, and notes."""
    if type(scheme).order_gradients is Scheme.order_gradients:
        return tuple(jobs), []
    routes, changed = Routes(network), dict[str, Job]()
    for job in jobs:
        if isinstance(job, TrainingJob) and (order := _order(scheme, _backward_pass(job, scheme, routes))):
            changed[job.name] = _reordered(job, order)
    notes = []
    if changed:
        notes.append(
            f"The scheme orders the gradients of {_named(list(changed))} before the run, in place of DDP's buckets. "
            "An iteration is a backward pass and the forward pass after it."
        )
    if scale > 1 and any(_largest_sum(job) / scale < _SMALL_SUM for job in changed.values()):
        notes.append(
            f"`scale` leaves the scheme's partitions under {format_size(_SMALL_SUM)}. Frames do not shrink, so each "
            "all-reduce wastes more time than at full size, which can hide the scheme's gain. Lower `scale` to check."
        )
    if others := [job.name for job in jobs if not isinstance(job, TrainingJob) and not job.traffic]:
        notes.append(
            f"The scheme cannot reorder {_named(others)}: that takes an unsharded `allreduce` job with a `model` or "
            f"`profile`. There it sends in the usual order, on {scheme.congestion_control}."
        )
    return tuple(changed.get(job.name, job) for job in jobs), notes


def _reordered(job: TrainingJob, order: list[Partition]) -> Job:
    program = reordered_program(job.training, order)
    sizes = [step.bytes for step in program if step.kind.is_collective]
    notes = tuple(re.sub(r" in \d+ buckets?, and ", f" in {len(sizes)} partitions, and ", note) for note in job.notes)
    training = cast("dict[str, object]", job.details["training"]) | {"buckets": sizes}
    return replace(job, programs=(program,) * len(job.hosts), notes=notes, details={"training": training})


def _order(scheme: Scheme, backward: BackwardPass) -> list[Partition]:
    try:
        order = list(scheme.order_gradients(backward) or ())
    except InputError:
        raise
    except Exception:
        raise InputError(f"the scheme raised:\n{traceback.format_exc().rstrip()}") from None
    for problem in order_problems(backward, order) if order else ():
        raise InputError(f"in {type(scheme).__name__}.order_gradients, for job '{backward.job}', {problem}")
    return order


def _backward_pass(job: TrainingJob, scheme: Scheme, routes: Routes) -> BackwardPass:
    training = job.training
    times = accumulate(gradient.wait for gradient in training.gradients)
    gradients = [
        GradientInfo(gradient.elements * training.element_bytes, gradient.layer, time / SECOND)
        for gradient, time in zip(training.gradients, times, strict=True)
    ]
    return BackwardPass(job.name, gradients, training.element_bytes, _sum_time(job, scheme, routes))


def _sum_time(job: Job, scheme: Scheme, routes: Routes) -> Callable[[int], float]:
    """gloo's ring at its slowest edge, which carries at most two segments in a round trip."""
    ranks, paths = len(job.hosts), scheme.cluster.jobs[job.name].paths
    edges = [routes.ports_on(paths.get((rank, (rank - 1) % ranks), ())) for rank in range(ranks)]
    users = Counter(port.name for ports in edges for port in ports)
    per_byte = max((8 * users[port.name] / port.settings.goodput for ports in edges for port in ports), default=0)
    round_trip = max(sum(2 * port.settings.delay + port.settings.frame_ns for port in own) for own in edges) / SECOND

    def sum_time(size: int) -> float:
        count, segment = segments(size, ranks, gathers=False)
        return 2 * (round_trip + count * max(segment * per_byte, (round_trip + segment * per_byte) / 2))

    return sum_time


def _largest_sum(job: Job) -> int:
    return max(step.bytes for step in job.programs[0])


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"job{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"
