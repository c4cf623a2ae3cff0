"""What a stage's order must satisfy. Deadlock between stages shows when the timeline is played."""

from trainbed.core.errors import TrainbedError
from trainbed.workloads.pipeline import Order, Work


class ScheduleError(TrainbedError):
    """A schedule cannot run."""


def most_held(order: Order, split: bool) -> int:
    """Activations are kept from a forward pass's start to the end of its last backward half."""
    held = most = 0
    releases = Work.WEIGHTS if split else Work.BACKWARD
    for item in order:
        if item.work is Work.FORWARD:
            held += 1
            most = max(most, held)
        elif item.work is releases:
            held -= 1
    return most


def check_order(order: Order, stage: int, microbatches: int, chunks: int, split: bool, limit: int) -> None:
    works = 3 if split else 2
    done = [[0] * works for _ in range(chunks)]
    for position, item in enumerate(order):
        work, microbatch, chunk = item
        if chunk >= chunks or work >= works or microbatch >= microbatches:
            problem = "is no pass of this pipeline"
        elif microbatch != done[chunk][work]:
            problem = f"stands where microbatch {done[chunk][work]} is due"
        elif work and done[chunk][work - 1] <= microbatch:
            problem = f"comes before {item._replace(work=Work(work - 1)).label}"
        else:
            done[chunk][work] += 1
            continue
        raise ScheduleError(f"step {position} of stage {stage}, {item.label}, {problem}.")
    wanted, held = works * chunks * microbatches, most_held(order, split)
    if len(order) != wanted:
        raise ScheduleError(f"stage {stage} has {len(order)} of its {wanted} passes.")
    if held > limit:
        raise ScheduleError(f"stage {stage} holds {held} passes' activations, and has room for {limit}.")
