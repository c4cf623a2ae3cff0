"""What a prediction must say about itself: the effects that are beyond the model, and an early end."""

from collections.abc import Iterator

from trainbed.core.units import SECOND, format_share
from trainbed.model.flow.limits import Limit
from trainbed.model.flow.simulation import Simulation
from trainbed.model.flow.window import DROPS, MARKS, MODELLED
from trainbed.model.plan import Plan
from trainbed.workloads.program import Kind

_MOST_NAMED = 4
_HEAVY_LOSS = 0.005
_LIMITS = {
    Limit.DROPS: "Senders can overflow the buffer of {port}. The model has no such drops, nor their timeouts.",
    Limit.MIXED_CONTROLS: "Different congestion controls meet at {port}. The model gives them equal shares.",
    Limit.UNLIKE_ROUND_TRIPS: "Very different round trips meet at {port}. The model gives them equal shares.",
    Limit.STARVATION: "A higher queue starves a flow at {port}. The model resumes it at once, where TCP may time out.",
}


def beyond_the_model(plan: Plan, simulation: Simulation) -> Iterator[str]:
    if plan.training_jobs:
        yield "A prediction trains nothing, so it has times but no loss or accuracy. 'trainbed run' gives those."
    streams = [stream for stream in simulation.network.streams() if stream.flow and stream.flow.moved]
    controls = {stream.control for stream in streams}
    for name in sorted(controls - set(MODELLED)):
        yield f"Congestion control '{name}' is beyond the model, which treats it as Reno that shares links equally."
    if "bbr" in controls:
        yield "BBR is modelled as slow start that ignores loss. Its probing and its own way of sharing are left out."
    for limit, port in simulation.network.fabric.limits.items():
        yield _LIMITS[limit].format(port=port)
    if any(job.waits.keys() & {MARKS, DROPS} for job in simulation.network.jobs.values()):
        yield "A queue that is short for its round trip cuts windows here. The model follows that only roughly."
    if simulation.network.thresholds_changed:
        yield "The scheme sets ECN thresholds. They set the delay of a busy queue here, but not how flows share it."
    if (loss := max((stream.window.route.loss for stream in streams), default=0)) >= _HEAVY_LOSS:
        yield f"At {format_share(round(loss, 5))} loss TCP also times out. That is beyond the model, so expect longer."
    elif loss:
        yield "The model spaces losses evenly. On packets they are random, and a few iterations can be far off."
    if simulation.control.reads_queues:
        yield "The scheme reads the switches' counters. Marks and drops are beyond the model, so it read none."
    if any(step.kind is Kind.ALLTOALL for job in plan.jobs for step in job.programs[0]):
        yield "An all-to-all slows down when its ranks drift apart. How far they drift is fitted to packets on a star."
    if any(stream.is_unpaced_gnn for stream in streams):
        yield "Under `rates: tcp`, ACKs wait behind a busy host's own data. The model follows that only roughly."
    if plan.scale > 1:
        yield "This predicts the scaled run, as packets would show it. For full size, add --set scale=1."
    if plan.clock == "real":
        yield "The model has no processor to run short of, as the real clock may."


def cut_off(plan: Plan, simulation: Simulation) -> str:
    """Why a prediction that reached the limit of its work is incomplete, and what would follow at the same pace."""
    now, outlooks = simulation.agenda.time, []
    for job in (job for job in plan.jobs if job.name in simulation.unfinished and not job.traffic):
        ends = simulation.record.ends[job.name]
        outlook = f"'{job.name}' has {len(ends):,}" + (f" of {job.iterations:,}" if job.iterations else "")
        outlook += " iterations"
        if job.iterations and len(ends) > 1:
            pace = (ends[-1] - ends[0]) / (len(ends) - 1)
            outlook += f", and at their pace would end at {(ends[0] + pace * (job.iterations - 1)) / SECOND:.6g} s"
        outlooks.append(outlook)
    stopped = f"the model stopped {now / SECOND:.6g} s into the run, which is too long to follow"
    return "; ".join([stopped, *outlooks[:_MOST_NAMED]]) + ". Lower `iterations` or `duration` for a whole prediction"
