"""Where a `gnn` job and the experiment's scheme meet: a scheme that names a planner, and one beside a rate rule."""

from collections.abc import Iterator, Mapping
from typing import Any

from trainbed.controller.schemes import BUILT_IN
from trainbed.controller.schemes.planners import Planning
from trainbed.core.errors import SettingError
from trainbed.core.scheme import Scheme, may_hold
from trainbed.experiment.gnn.keys import GnnJob
from trainbed.experiment.schema import Experiment
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import rate_rules


def set_planners(experiment: Experiment, scheme: type[Scheme], parameters: Mapping[str, Any]) -> None:
    """In the experiment itself, so that the saved file says what ran."""
    if not issubclass(scheme, Planning):
        return
    if not (jobs := [job for job in experiment.jobs if isinstance(job, GnnJob)]):
        problem = f"'{scheme.planner}' is a planner for jobs of kind gnn, and there is none."
        raise SettingError(("scheme",), f"{problem} Add one, or use a scheme such as 'dctcp'.")
    for job in jobs:
        job.planner, job.rates = scheme.planner, parameters["rates"] or job.rates


def scheme_notes(experiment: Experiment, plan: Plan, scheme: type[Scheme]) -> Iterator[str]:
    label = plan.scheme.label
    if issubclass(scheme, Planning):
        for job in (job for job in experiment.jobs if isinstance(job, GnnJob)):
            if job.task_hosts:
                yield f"Job '{job.name}' has `task_hosts`, so scheme '{label}' does not place it."
            if job.rates and not plan.scheme.parameters["rates"]:
                yield f"Job '{job.name}' has `rates: {job.rates}`, so scheme '{label}' does not choose its rule."
    elif rate_rules(plan.jobs) and (may_hold(scheme) or plan.scheme.reference not in BUILT_IN):
        yield (
            f"A gnn job's rate rule wins over any pacing by scheme '{label}', whose other decisions stand. "
            "Give the job `rates: tcp` to leave it wholly to the scheme."
        )
