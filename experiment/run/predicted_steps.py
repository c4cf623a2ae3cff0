"""Saves the prediction of a run's first iterations, for the report to draw above what was measured."""

from dataclasses import replace
from pathlib import Path

from trainbed.core.layout import COLUMNS, PREDICTED_STEPS
from trainbed.core.tables import TableWriter
from trainbed.core.units import SECOND
from trainbed.experiment.jobs.kinds import kind_of
from trainbed.model.demands import rough_flow_count, rough_iteration_time
from trainbed.model.plan import Plan
from trainbed.report.folder.format import PREDICTED_ITERATIONS, Summary
from trainbed.report.folder.manifest import added_to_result

_MARGIN = 1.5  # on the measured time, for a prediction that is slower
_MOST_STEPS = 50_000  # a few seconds of predicting


def save_predicted_steps(plan: Plan, summary: Summary, folder: Path) -> None:
    shown_jobs = [job.name for job in plan.jobs if kind_of(job).shows_prediction]
    times = {name: summary["jobs"][name]["iteration_s"] for name in shown_jobs}
    ends = [
        job.start + _MARGIN * SECOND * sum(times[job.name][:PREDICTED_ITERATIONS])
        for job in plan.jobs
        if times.get(job.name)
    ]
    if not ends:
        return
    plan = replace(plan, duration=round(max(ends)))
    steps = 0.0
    for job in plan.jobs:
        fitting = max(max(ends) - job.start, 0) / max(rough_iteration_time(plan, job), 1)
        if job.traffic:
            steps += rough_flow_count(plan, job)
        else:
            steps += min(fitting, job.iterations or fitting) * sum(map(len, job.programs))
    if steps <= _MOST_STEPS:
        from trainbed.experiment.predict.prediction import predict_plan

        rows = predict_plan(plan).steps
        shown = (row for row in rows if row["job"] in times and int(str(row["iteration"])) < PREDICTED_ITERATIONS)
        with added_to_result(folder) as drafts:
            table = TableWriter(drafts.of(folder / PREDICTED_STEPS), COLUMNS[PREDICTED_STEPS])
            table.add(list(row.values()) for row in shown)
