"""The findings that a sweep or a comparison takes over from its runs. Each says which runs have it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trainbed.core.findings import Finding, untrustworthy
from trainbed.report.folder.format import MEASURED, STARVED_JOB, Summary
from trainbed.report.run_findings import findings_of

Points = Sequence[Mapping[str, Any]]


def point_findings(
    points: Points, summaries: Sequence[Summary], excused: Collection[str], main: Collection[str] | None = None
) -> list[Finding]:
    """`excused` are the codes of doubts that the figures overcome. `main` are the folders of runs that are no baseline.

    A note or a warning that all the main runs have is about the experiment, and names no run.
    """
    labels: dict[Finding, list[str]] = defaultdict(list)
    for point, summary in zip(points, summaries, strict=True):
        for finding in dict.fromkeys([*_ending(summary), *findings_of(summary)]):
            if finding.code not in excused:
                labels[_as_taken_over(finding)].append(point["label"])
    ended = [point for point in points if point["status"] in MEASURED]
    usual = {point["label"] for point in ended if main is None or point["folder"] in main}
    names = RunNames(points)
    return [
        finding if finding.severity != "untrustworthy" and usual.issubset(own) else names.added_to(finding, own)
        for finding, own in labels.items()
    ]


class RunNames:
    """Names runs by their labels, and leaves out the seed where every seed of a setting is meant."""

    def __init__(self, points: Points) -> None:
        self._seeds = Counter(_setting(point["label"]) for point in points)

    def added_to(self, finding: Finding, labels: Iterable[str]) -> Finding:
        if finding.severity == "untrustworthy":
            return replace(finding, text=f"{finding.text.removesuffix('.')} (in {self._named(labels)})")
        return replace(finding, text=f"{finding.text} (In {self._named(labels)}.)")

    def _named(self, labels: Iterable[str]) -> str:
        by_setting: dict[str, list[str]] = defaultdict(list)
        for label in labels:
            by_setting[_setting(label)].append(label)
        names = []
        for setting, own in by_setting.items():
            names += [setting or "every seed"] if len(own) == self._seeds[setting] > 1 else own
        return "; ".join(names)


def _setting(label: str) -> str:
    words = label.split(" ")
    return " ".join(words[:-1]) if words[-1].startswith("seed=") else label


def _ending(summary: Summary) -> Iterator[Finding]:
    """A mean that lacks some of its runs may be of the easy ones."""
    if summary["status"] == "pending":
        yield untrustworthy("pending-run", "a run has not been made yet")
    elif summary["status"] == "interrupted":
        yield untrustworthy("interrupted-run", f"a run was interrupted: {summary['reason']}")
    elif summary["status"] == "failed":
        yield untrustworthy("failed-run", f"a run failed: {summary['reason']}")


def _as_taken_over(finding: Finding) -> Finding:
    """Unless it is excused, a starved job spoils a mean, whatever the status that its run was saved with."""
    return replace(finding, severity="untrustworthy") if finding.code == STARVED_JOB else finding
