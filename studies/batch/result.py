"""What the results of a sweep and of a comparison have in common."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trainbed.core.findings import Finding, verdict
from trainbed.report.writing import page_in

OVERALL_STATUS = "overall_status"  # the column for the whole result's, as `status` is that of the row's run
UNFINISHED = ("interrupted", "pending")


class BatchResult:
    """No dataclass: each result lists these among its own fields, in the order of its JSON."""

    folder: Path
    points: list[dict[str, Any]]
    findings: list[Finding]

    @property
    def status(self) -> str:
        """Of the whole: ok, untrustworthy, failed or interrupted."""
        return overall_status(self.points, self.findings)

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(point["status"] for point in self.points))

    @property
    def page(self) -> Path | None:
        """Its report.html, if it has one."""
        return page_in(self.folder)


def overall_status(points: Iterable[Mapping[str, Any]], findings: Iterable[Finding]) -> str:
    statuses = {point["status"] for point in points}
    if statuses.intersection(UNFINISHED):
        return "interrupted"
    if "failed" in statuses:
        return "failed"
    return verdict(findings)["status"]
