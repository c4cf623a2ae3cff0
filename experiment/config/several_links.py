"""What must be said, or refused, where a job's host has more than one link."""

from collections.abc import Iterator, Sequence

from trainbed.core.errors import SettingError
from trainbed.core.findings import Finding, note
from trainbed.experiment.config.job_expansion import Expanded
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.model.plan import Plan
from trainbed.topologies.network import Port
from trainbed.workloads.gnn.job import rate_rules


def check_rate_rules(plan: Plan, expanded: Sequence[Expanded]) -> None:
    """A rule shares out one card a host."""
    rules, cards = rate_rules(plan.jobs), dict[str, Port]()
    for entry, job in (item for item in expanded if item.job.name in rules):
        for ports in map(plan.routes.ports_on, plan.cluster.jobs[job.name].paths.values()):
            for card in ports[0], plan.network.opposite(ports[-1]):
                if (other := cards.setdefault(card.node, card)) != card:
                    problem = f"the rule '{rules[job.name]}' shares out one link a host, and {card.node} uses"
                    remedy = "Give the job `rates: tcp`."
                    raise SettingError(("jobs", entry, "rates"), f"{problem} {other.name} and {card.name}. {remedy}")


def several_link_findings(experiment: Experiment, plan: Plan, expanded: Sequence[Expanded]) -> Iterator[Finding]:
    several = {host for host in plan.network.hosts if len(plan.network.nics(host)) > 1}
    if not several:
        return
    if any(job.ranks for job in experiment.jobs):
        text = "`placement` groups hosts by the switch of their first link, and ignores their other links."
        yield note("several-links", text)
    if any(isinstance(job, GnnJob) and several.intersection(job.hosts) for _, job in expanded):
        text = "GNN planners count only the slowest link of a host, so their choices and estimates miss its others."
        yield note("several-links", text)
    pairs = ((host, peer) for host in plan.ranks_by_host if host in several for peer in plan.peers(host))
    if tied := next((pair for pair in pairs if len(plan.routes.next_ports(*pair)) > 1), None):
        text = (
            f"Several links of {tied[0]} are equally near to {tied[1]}. A host sends to each other host over one link, "
            f"here {plan.routes.exit(*tied).name}, whatever the seed or the scheme."
        )
        yield note("several-links", text)
