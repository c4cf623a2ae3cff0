"""How far each job got, in a run or a prediction: its iterations, or its background flows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

from trainbed.core.findings import Finding, note, untrustworthy, warning
from trainbed.core.layout import COLUMNS, FLOWS
from trainbed.core.percentiles import percentile
from trainbed.core.units import SECOND
from trainbed.model.plan import Plan
from trainbed.report.folder.format import NO_ITERATION, STARVED_JOB, STUCK
from trainbed.workloads.background import MOST_CONNECTIONS
from trainbed.workloads.flow_log import Row

_NOTABLE_SHARE = 0.01  # enough to move the 99th percentile


def ending_findings(plan: Plan, entries: Mapping[str, Mapping[str, Any]]) -> Iterator[Finding]:
    """Of a run that reached its end. `entries` are the summary's `jobs`."""
    for job in plan.jobs:
        if job.traffic:
            continue
        name, times = job.name, entries[job.name]["iteration_s"]
        if not times:
            yield untrustworthy(NO_ITERATION, f"job '{name}' finished no iteration within the duration", name)
        if len(times) == job.iterations or entries[name].get("ended") or not plan.duration:
            continue
        if job.iterations:
            text = f"`duration` ended job '{name}' after {len(times)} of {job.iterations} iterations."
            yield note("cut-short", text, name)
        unfinished = (plan.duration - job.start) / SECOND - sum(times)
        if times and unfinished > STUCK * max(times):
            problem = (
                f"`duration` ended with job '{name}' starved: its unfinished iteration had lasted "
                f"{1000 * unfinished:.4g} ms. That is in none of its times, so they read too low"
            )
            yield untrustworthy(STARVED_JOB, problem, name)


@dataclass
class FlowTally:
    count: int = 0
    waited: int = 0
    times: list[float] = field(default_factory=list)  # of those that finished

    @property
    def unfinished(self) -> int:
        return self.count - len(self.times)

    def entry(self) -> dict[str, Any]:
        times = sorted(self.times)
        return {
            "count": self.count,
            "unfinished": self.unfinished,
            "mean_s": round(fmean(times), 9) if times else None,
            "median_s": round(median(times), 9) if times else None,
            "p99_s": percentile(times, 99) if times else None,
        }

    def findings(self, job: str) -> Iterator[Finding]:
        if not self.count:
            yield untrustworthy("silent-job", f"no flow of job '{job}' arrived before the run ended", job)
        if self.unfinished > _NOTABLE_SHARE * self.count:
            text = (
                f"{self.unfinished} of the {self.count} flows of job '{job}' were unfinished at the end. Its "
                "completion times leave them out, and so are likely too low."
            )
            yield warning("unfinished-flows", text, job)
        if self.waited:
            text = (
                f"{self.waited} of the {self.count} flows of job '{job}' had to wait for a connection, and their times "
                f"include that wait: handshakes were lost or slow, or a host had {MOST_CONNECTIONS} connections open, "
                f"which is the limit. See `waited` in {FLOWS}."
            )
            yield warning("flows-waited", text, job)


def tally_predicted(rows: Iterable[Row], plan: Plan) -> dict[str, FlowTally]:
    return tally_rows((dict(zip(COLUMNS[FLOWS], row, strict=True)) for row in rows), plan)


def tally_rows(rows: Iterable[Mapping[str, Any]], plan: Plan) -> dict[str, FlowTally]:
    """From the rows of flows.csv, by job."""
    tallies = {job.name: FlowTally() for job in plan.jobs if job.traffic}
    for row in rows:
        tally = tallies[row["job"]]
        tally.count += 1
        tally.waited += str(row["waited"]) == "True"
        if row["fct_s"]:
            tally.times.append(float(row["fct_s"]))
    return tallies
