"""What differs between the schemes of a comparison besides their rules, and so may explain a lead."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from trainbed.core.findings import Finding, note, warning
from trainbed.core.wording import counted
from trainbed.model.plan import Plan


def differences(plans: Mapping[str, Plan], moved_flows: Collection[str]) -> Iterator[Finding]:
    """`plans` are by scheme. `moved_flows` has the schemes that were seen to choose a path, declared or not."""
    paths = {}
    for name, plan in plans.items():
        chooses = plan.scheme.chooses_paths or name in moved_flows
        paths[name] = "free to choose paths" if chooses else "held to ECMP's paths"
    if account := _contrast(paths):
        if any(map(_has_other_paths, plans.values())):
            yield warning("unequal-paths", f"The schemes differ in routing: {account}. That alone can give a lead.")
        else:
            yield note("unequal-paths", f"The schemes differ in routing: {account}. Here no job has a second path.")
    if account := _contrast({name: _queues(plan) for name, plan in plans.items()}):
        text = f"The schemes differ in buffer: {account}. Each queue has the link's whole `buffer` to itself."
        yield warning("unequal-buffers", text)
    if account := _contrast({name: _pacing(plan) for name, plan in plans.items()}):
        yield warning("unequal-tuning", f"The schemes differ in `paced`: {account}.")
    marking = {name: plan for name, plan in plans.items() if plan.scheme.ecn}
    if account := _contrast({name: f"{plan.scheme.parameters['ecn_scale']:g}" for name, plan in marking.items()}):
        yield warning("unequal-tuning", f"The schemes differ in `ecn_scale`: {account}.")
    if account := _contrast({name: _control_delay(plan) for name, plan in plans.items()}):
        yield warning("unequal-control-delay", f"The schemes differ in `control_delay`: {account}.")
    if account := _contrast({name: _congestion_control(plan) for name, plan in plans.items()}):
        yield note("unequal-congestion-control", f"The schemes differ in congestion control: {account}.")


def _contrast(traits: Mapping[str, str]) -> str | None:
    """Each trait and the schemes that have it; None if all have the same."""
    schemes: dict[str, list[str]] = defaultdict(list)
    for name, trait in traits.items():
        schemes[trait].append(name)
    if len(schemes) < 2:
        return None
    return "; ".join(f"{trait} ({', '.join(names)})" for trait, names in schemes.items())


def _has_other_paths(plan: Plan) -> bool:
    ends = {(path[0], path[-1]) for job in plan.cluster.jobs.values() for path in job.paths.values()}
    return any(len(plan.routes.paths(source, target)) > 1 for source, target in ends)


def _queues(plan: Plan) -> str:
    return f"{counted(len(plan.scheme.queues), 'queue')} a port"


def _pacing(plan: Plan) -> str:
    return "paced" if plan.scheme.paced else "unpaced"


def _control_delay(plan: Plan) -> str:
    return "paid" if plan.control_delay else "not paid"


def _congestion_control(plan: Plan) -> str:
    return f"{plan.scheme.congestion_control} {'with' if plan.scheme.ecn else 'without'} ECN"
