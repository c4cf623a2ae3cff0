"""CADDS: the cheapest on-time plan over all clusters, admitted if the budgets allow."""

from trainbed.schedulers.broker.booking_policy import BookingPolicy, Terms
from trainbed.schedulers.broker.budgets import Thrift
from trainbed.schedulers.broker.planning import due
from trainbed.schedulers.cluster.jobs import Job
from trainbed.schedulers.cluster.state import ClusterState


class Cadds(BookingPolicy):
    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._thrift = Thrift(self.purse, terms.period_s)

    def decide(self, state: ClusterState) -> None:
        for job in sorted(state.arrived, key=_size):
            plan = self.planner.cheapest(job, state.now, due(job))
            if plan is None:
                state.refuse(job, self.why_no_plan(job))
            elif objection := self.purse.objection(job, plan.cost) or self._thrift.objection(plan.cost, state.now):
                state.refuse(job, objection)
            else:
                self.admit(state, job, plan)


def _size(job: Job) -> float:
    """Of jobs that arrive together, the small ones choose first."""
    return job.gpus * job.duration
