"""Where a `gnn` job and the experiment's scheme meet: a scheme that names a planner, and one beside a rate rule."""

from collections.abc import Iterator, Mapping
from typing import Any

from trainbed.controller.schemes import BUILT_IN
from trainbed.controller.schemes.dgtp.planners import Planning
from trainbed.core.documents import Document
from trainbed.core.errors import SettingError
from trainbed.core.findings import Finding, note
from trainbed.core.scheme import Scheme, may_hold
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.jobs.gnn.keys import GnnJob
from trainbed.experiment.jobs.kinds import AnyJob
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import rate_rules


def check_planners(experiment: Experiment, scheme: type[Scheme], document: Document) -> None:
    if not issubclass(scheme, Planning):
        return
    if not (jobs := {index: job for index, job in enumerate(experiment.jobs) if isinstance(job, GnnJob)}):
        problem = f"'{scheme.planner}' is a planner for jobs of kind gnn, and there is none."
        raise SettingError(("scheme",), f"{problem} Add one, or use a scheme such as 'dctcp'.")
    for index, job in jobs.items():
        # Or a sweep over planners would give equal rows under different names.
        if job.planner != scheme.planner and document.places.get(key := ("jobs", index, "planner"), "").startswith(
            "--"
        ):
            problem = f"scheme '{experiment.scheme}' would replace it with '{scheme.planner}'."
            raise SettingError(key, f"{problem} Choose the planner one way, or add --scheme dctcp.")


def as_planned(job: AnyJob, scheme: type[Scheme], parameters: Mapping[str, Any]) -> AnyJob:
    """A copy, so that the saved experiment can run under another scheme."""
    if not isinstance(job, GnnJob) or not issubclass(scheme, Planning):
        return job
    return job.model_copy(update={"planner": scheme.planner, "rates": parameters["rates"] or job.rates})


def planner_findings(experiment: Experiment, plan: Plan, scheme: type[Scheme]) -> Iterator[Finding]:
    label = plan.scheme.label
    if issubclass(scheme, Planning):
        for job in (job for job in experiment.jobs if isinstance(job, GnnJob)):
            if job.planner != scheme.planner:
                yield note("gnn-planner", f"Scheme '{label}' replaces the `planner` of job '{job.name}'.", job.name)
            if job.task_hosts:
                text = f"Job '{job.name}' has `task_hosts`, so scheme '{label}' does not place it."
                yield note("gnn-planner", text, job.name)
            if job.rates and not plan.scheme.parameters["rates"]:
                text = f"Job '{job.name}' has `rates: {job.rates}`, so scheme '{label}' does not choose its rule."
                yield note("gnn-planner", text, job.name)
    elif rate_rules(plan.jobs) and (may_hold(scheme) or plan.scheme.reference not in BUILT_IN):
        text = (
            f"A gnn job's rate rule wins over any pacing by scheme '{label}', whose other decisions stand. "
            "Give the job `rates: tcp` to leave it wholly to the scheme."
        )
        yield note("rate-rule", text)
