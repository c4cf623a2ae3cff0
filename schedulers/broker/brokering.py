"""Runs brokers on a trace, at each budget."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trainbed.schedulers.broker.baselines import Cheapest, Edf, ElasticFlow, Fastest, Fifo
from trainbed.schedulers.broker.booking_policy import BookingPolicy, Terms
from trainbed.schedulers.broker.cadds import Cadds
from trainbed.schedulers.broker.own_policies import WithinBudget
from trainbed.schedulers.broker.planning import GRACE_S, MOST_CHANGES_ALONE, due
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.loading import load_policy
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.schedule import Outcome, Schedule
from trainbed.schedulers.cluster.simulator import simulate

POLICIES: dict[str, Callable[[Terms], Policy]] = {
    "cadds": Cadds,
    "fifo": Fifo,
    "edf": Edf,
    "cheapest": Cheapest,
    "fastest": Fastest,
    "elasticflow": ElasticFlow,
}


@dataclass(frozen=True)
class BrokerRun:
    """One policy at one shared budget."""

    budget: float | None
    schedule: Schedule

    @property
    def on_time(self) -> int:
        return sum(map(is_on_time, self.schedule.outcomes))

    @property
    def refusals(self) -> dict[str, int]:
        """Counted by the words before the colon."""
        return dict(Counter(str(each.refusal).partition(":")[0] for each in self.schedule.refused).most_common())

    @property
    def figures(self) -> dict[str, object]:
        schedule, on_time = self.schedule, self.on_time
        return {
            "policy": schedule.policy,
            "budget": self.budget,
            "on_time": on_time,
            "late": len(schedule.finished) - on_time,
            "refused": len(schedule.refused),
            "cost": schedule.cost,
            "transfer_cost": sum(transfer.cost for each in schedule.outcomes for transfer in each.transfers),
            "restarts": sum(each.restarts for each in schedule.outcomes),
            "mean_jct_s": schedule.mean_jct_s,
            "refusals": self.refusals,
        }


def is_on_time(outcome: Outcome) -> bool:
    return outcome.end_s is not None and outcome.end_s <= due(outcome.job) + GRACE_S


def make_policy(reference: str, terms: Terms) -> Policy:
    policy = load_policy(reference, {name: partial(make, terms) for name, make in POLICIES.items()})
    return policy if isinstance(policy, BookingPolicy) else WithinBudget(policy, terms)


def run_broker(jobs: Sequence[Job], policy: str, terms: Terms) -> BrokerRun:
    """Every job needs a deadline."""
    budget = terms.budget
    if len(jobs) == 1:
        jobs, terms = [alone(jobs[0], budget)], terms._replace(budget=None, most_price_changes=MOST_CHANGES_ALONE)
    return BrokerRun(budget, simulate(jobs, terms.market.pools, terms.market, make_policy(policy, terms), name=policy))


def alone(job: Job, budget: float | None) -> Job:
    """With nobody to share it, a shared budget is the job's own."""
    return replace(job, budget=min((each for each in (job.budget, budget) if each is not None), default=None))
