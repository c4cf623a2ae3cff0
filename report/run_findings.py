"""The findings of a run's summary, and how findings read."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainbed.core.findings import Finding, Severity, note, untrustworthy, warning
from trainbed.report.folder.format import NO_ITERATION, STARVED_JOB

UNCLASSIFIED = "unclassified"  # the code of what was saved as text only
SEVERITIES: tuple[Severity, ...] = ("untrustworthy", "warning", "note")


def findings_of(summary: Mapping[str, Any]) -> list[Finding]:
    """Those that it lists. A summary that has only `notes` and a `reason` gets them from these."""
    if "findings" in summary:
        return [Finding(item["code"], item["severity"], item["job"], item["text"]) for item in summary["findings"]]
    doubts = _from_reason(summary) if summary["status"] == "untrustworthy" else ()
    return [*doubts, *(_from_note(text, summary["jobs"]) for text in summary["notes"])]


def doubts_of(summary: Mapping[str, Any]) -> list[Finding]:
    return [finding for finding in findings_of(summary) if finding.severity == "untrustworthy"]


def texts(findings: Iterable[Finding], severity: Severity) -> list[str]:
    return list(dict.fromkeys(finding.text for finding in findings if finding.severity == severity))


def labelled(findings: Iterable[Finding]) -> list[str]:
    """As lines for a terminal or a plot, the gravest first."""
    every = list(findings)
    return [f"{severity.capitalize()}: {text}" for severity in SEVERITIES for text in texts(every, severity)]


def _from_reason(summary: Mapping[str, Any]) -> Iterator[Finding]:
    idle = [name for name, job in summary["jobs"].items() if not job["iteration_s"] and "flows" not in job]
    # Such a reason gives any other doubt before those of idle jobs, and names five at most.
    if summary["reason"].startswith(tuple(f"job '{name}' finished no iteration" for name in idle)):
        for name in idle:
            yield untrustworthy(NO_ITERATION, f"job '{name}' finished no iteration within the duration", name)
    else:
        yield untrustworthy(UNCLASSIFIED, summary["reason"])


def _from_note(text: str, jobs: Iterable[str]) -> Finding:
    for name in jobs:
        if text.startswith(f"`duration` ended with job '{name}' starved"):
            return warning(STARVED_JOB, text, name)  # no graver, as the status that was saved stands
    return note(UNCLASSIFIED, text)
