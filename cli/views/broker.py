"""What `trainbed broker` prints."""

import math

from trainbed.schedulers.broker.amounts import show_dollars, show_span
from trainbed.schedulers.broker.brokering import BrokerRun
from trainbed.schedulers.broker.planning import Plan, due
from trainbed.schedulers.broker.quotes import Answer
from trainbed.schedulers.broker.request import BrokerResult
from trainbed.views.run import print_table


def show_broker(result: BrokerResult) -> None:
    jobs, runs = len(result.trace.jobs), result.runs
    print(f"Jobs: {jobs:,}. Skipped rows: {len(result.trace.skipped):,}. All figures are simulated.\n")
    budgets = list(dict.fromkeys(run.budget for run in runs))
    for answer, budget in zip(result.answers, budgets, strict=False):
        _show_answer(answer, budget)
    print_table(*runs_table(result))
    if len(budgets) > 1:
        rows = ((_budget(budget), *(f"{run.on_time:,}" for run in runs if run.budget == budget)) for budget in budgets)
        print_table(("Deadlines met at", *dict.fromkeys(run.schedule.policy for run in runs)), rows)
    for run in runs:
        if run.refusals:
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in run.refusals.items())
            at = f" at {_budget(run.budget)}" if len(budgets) > 1 else ""
            print(f"Refused by {run.schedule.policy}{at}: {run.schedule.refused[0].refusal if jobs == 1 else reasons}.")
    for note in result.notes:
        print(f"Note: {note}")


def runs_table(result: BrokerResult) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    headings = "Policy", "budget", "on time", "share", "late", "refused", "cost", "a deadline met", "restarts"
    return headings, [_row(run, len(result.trace.jobs)) for run in result.runs]


def _row(run: BrokerRun, jobs: int) -> tuple[str, ...]:
    schedule, on_time = run.schedule, run.on_time
    return (
        *(schedule.policy, _budget(run.budget), f"{on_time:,}", f"{on_time / jobs:.1%}"),
        *(f"{len(schedule.finished) - on_time:,}", f"{len(schedule.refused):,}", show_dollars(schedule.cost)),
        show_dollars(schedule.cost / on_time) if on_time else "-",
        f"{sum(outcome.restarts for outcome in schedule.outcomes):,}",
    )


def _budget(budget: float | None) -> str:
    return "no limit" if budget is None else show_dollars(budget)


def _show_answer(answer: Answer, shared_budget: float | None) -> None:
    job = answer.job
    terms = f"within {show_span(due(job) - job.arrival)}"
    terms += "" if job.budget is None else f" and {show_dollars(job.budget)}"
    if answer.plan:
        print(f"Cluster '{answer.plan.cluster}' ends job '{job.name}' {terms}, for {show_dollars(answer.plan.cost)}.")
    else:
        lead = " The nearest that would work:" if answer.alternatives else ""
        print(f"No cluster ends job '{job.name}' {terms}.{lead}")
    for each in answer.alternatives:
        flags = f"--deadline {each.deadline_s:.0f}s --job-budget {each.budget:.2f}"
        offer = f"{show_span(each.deadline_s)} and {show_dollars(each.budget)} on '{each.cluster}'"
        if shared_budget is not None and shared_budget < each.budget:
            offer += ", in place of your --budget"
            flags += f" --budget {each.budget:.2f}"
        print(f"  {offer}: {flags}")
    print()
    rows = (
        (
            quote.cluster,
            _legs(quote.plan, job.arrival) if quote.plan else "none",
            show_dollars(quote.plan.cost) if quote.plan else "-",
            show_span(quote.plan.legs[-1].end - job.arrival) if quote.plan else "-",
            "-" if quote.quickest_s == math.inf else show_span(quote.quickest_s),
        )
        for quote in answer.quotes
    )
    print_table(("Cluster", "cheapest on-time plan", "cost", "ends after", "at the quickest"), rows, text_columns=2)


def _legs(plan: Plan, arrival: float) -> str:
    return ", ".join(
        f"{leg.gpus} x {leg.pool.gpu_type}" + (f" from {show_span(leg.start - arrival)}" if leg.start > arrival else "")
        for leg in plan.legs
    )
