"""Jobs of kind `gnn`. What needs numpy is imported when it is used, so that other jobs do without."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from trainbed.controller.schemes.dgtp.planners import Planning
from trainbed.core.findings import Finding
from trainbed.core.layout import weight_parts, weights_file
from trainbed.experiment.jobs.context import Context, Cost, HostNames, Locate, Run, SummaryPart
from trainbed.experiment.jobs.gnn.keys import GnnKeys
from trainbed.experiment.jobs.gnn.machines import Machines
from trainbed.experiment.jobs.gnn.review import review
from trainbed.model.plan import Plan
from trainbed.workloads.gnn.job import TrainingGnn
from trainbed.workloads.program import Job


class GnnJob(GnnKeys):
    def rename_hosts(self, names: HostNames) -> None:
        super().rename_hosts(names)
        for role, hosts in self.task_hosts or ():
            setattr(self.task_hosts, role, names(hosts, ("task_hosts", role)))

    def read_files(self, locate: Locate) -> None:
        self.graph.read_files(locate)

    def cost(self) -> Cost:
        return super().cost()._replace(searches=1)

    def scale_refusal(self) -> str | None:
        if self.train:
            return f"it cannot shrink the real tensors of job '{self.name}'. Remove it, or `train`."
        return None

    def compile(self, context: Context) -> Job:
        from trainbed.experiment.jobs.gnn.compiling import compile_gnn

        entry = self
        if issubclass(context.scheme, Planning):  # on a copy, so that the saved experiment can run under another scheme
            rates = context.scheme_parameters["rates"] or self.rates
            entry = self.model_copy(update={"planner": context.scheme.planner, "rates": rates})
        return compile_gnn(entry, context.seed, context.shared(Machines), context.progress)

    @classmethod
    def kind_findings(cls, entries: Sequence[tuple[int, Self]], plan: Plan, context: Context) -> Iterator[Finding]:
        return review(entries, plan, context)

    def bundled(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        graph, files = self.graph.bundled()
        return {"graph": graph}, files

    @classmethod
    def result_files(cls, job: Job) -> list[str]:
        return [weights_file(job.name), weight_parts(job.name)] if isinstance(job, TrainingGnn) else []

    @classmethod
    def summarise(cls, job: Job, run: Run, times: list[float]) -> SummaryPart:
        if not (isinstance(job, TrainingGnn) and run.is_over):
            return SummaryPart()
        from trainbed.experiment.jobs.gnn.trained import collect_training

        entry, findings = collect_training(run.folder, run.plan, job, times)
        return SummaryPart({"trained": entry}, findings)
