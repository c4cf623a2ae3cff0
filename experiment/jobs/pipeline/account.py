"""What the planner chose for a pipeline, for summary.json and in words."""

from typing import Any

from trainbed.core.findings import Finding, note
from trainbed.core.units import SECOND
from trainbed.schedulers.pipeline.planner import PipelinePlan

_MOST_LISTED = 16


def details_of(plan: PipelinePlan) -> dict[str, Any]:
    problem, timeline = plan.problem, plan.choice.timeline
    details: dict[str, Any] = {
        "order": plan.choice.kept,
        "stages": problem.stages,
        "replicas": len(problem.replicas),
        "sites": list(plan.ways.sites),
        "takes_turns": bool(timeline.schedule.turns),
        "in_flight": [_plain(max(held) / problem.chunks) for held in zip(*plan.held, strict=True)],
        "wan_bytes": plan.wan_bytes(),
        "planned_s": timeline.time / SECOND,
    }
    if plan.ways.shards.count > 1:
        details["tensor_parallel"] = plan.ways.shards.count
    if plan.division:
        details |= {"layers": [load.layers for load in plan.loads[0]], "memory_bytes": plan.memory()}
    return details


def findings_on(name: str, schedule: str, plan: PipelinePlan, details: dict[str, Any]) -> list[Finding]:
    findings = []
    if schedule == "jeeves":
        kept = "its own order" if details["order"] == schedule else "1F1B's order, which is faster here"
        turns = " Its replicas take turns on the links that they share." if details["takes_turns"] else ""
        text = f"For job '{name}' JEEVES keeps {kept}, with {listed(details['in_flight'])} in flight.{turns}"
        findings.append(note("pipeline-plan", text, name))
    if plan.division:
        source = "as profiled" if details.get("times") == "measured" else "estimated from its shape"
        memory = f"at most {max(details['memory_bytes']) / 1e9:.1f} GB a stage"
        text = f"Job '{name}' has {listed(details['layers'])} layers a stage, in {memory}. Costs are {source}."
        findings.append(note("job-inputs", text, name))
    flat = (copies for copies, tiers in zip(plan.ways.copies, plan.ways.tiers, strict=True) if not tiers)
    sites = (len({plan.ways.sites[rank] for rank in copies}) for copies in flat)
    if plan.hierarchical and any(plan.gradients) and any(1 < count < plan.ways.replicas for count in sites):
        text = f"The sites have unequal numbers of the replicas of job '{name}', so one flat ring sums gradients."
        findings.append(note("pipeline-plan", text, name))
    return findings


def listed(values: list[Any]) -> str:
    if len(values) > _MOST_LISTED:
        return f"{min(values)} to {max(values)}" if min(values) < max(values) else str(values[0])
    return "/".join(map(str, values))


def _plain(number: float) -> float:
    return int(number) if number == int(number) else round(number, 2)
