"""What must be known of an experiment's jobs to turn their iteration times into figures."""

from collections.abc import Mapping

from trainbed.core.errors import InputError
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.report.job_figures import JobShape
from trainbed.workloads.program import Job


def job_shapes(plan: Plan) -> dict[str, JobShape]:
    return {job.name: _shape(plan, job) for job in plan.jobs}


def check_warmup(jobs: Mapping[str, JobShape], warmup: int | None) -> None:
    if not warmup:
        return
    if warmup < 0:
        raise InputError(f"--warmup {warmup}: use 0 or more iterations.")
    for name, job in jobs.items():
        if job.iterates and job.iterations and warmup >= job.iterations:
            raise InputError(
                f"--warmup {warmup} leaves nothing of job '{name}', which has `iterations: {job.iterations}`. "
                "Lower it, or raise `iterations`."
            )


def _shape(plan: Plan, job: Job) -> JobShape:
    return JobShape(
        ranks=len(job.hosts),
        start_s=job.start / SECOND,
        iterations=job.iterations,
        deadline_s=plan.duration / SECOND if plan.duration else None,
        iterates=job.traffic is None,
        gpus=sum(job.compute_time(rank) > 0 for rank in range(len(job.hosts)) if rank not in job.cpu_ranks),
        cpu_ranks=job.cpu_ranks,
        events_s=tuple(fault.at / SECOND for fault in plan.faults),
    )
