"""Findings: all that a result has to say about itself, from a remark to a reason not to trust it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from trainbed.core.wording import first_few

Severity = Literal["note", "warning", "untrustworthy"]
_MOST_IN_A_REASON = 5  # `findings` has them all


@dataclass(frozen=True)
class Finding:
    code: str  # stable, for programs to test; the text is for people
    severity: Severity
    job: str | None
    text: str


def note(code: str, text: str, job: str | None = None) -> Finding:
    """How the experiment was understood, or where an input came from."""
    return Finding(code, "note", job, text)


def warning(code: str, text: str, job: str | None = None) -> Finding:
    """The numbers are right, but are easily taken for more than they are."""
    return Finding(code, "warning", job, text)


def untrustworthy(code: str, text: str, job: str | None = None) -> Finding:
    """The numbers may be wrong. The text is a clause without a full stop, as it becomes part of `reason`."""
    return Finding(code, "untrustworthy", job, text)


def verdict(findings: Iterable[Finding], failure: str | None = None, interruption: str | None = None) -> dict[str, str]:
    """A summary's `status`, and its `reason` unless that is ok."""
    if interruption:
        return {"status": "interrupted", "reason": interruption}
    if failure:
        return {"status": "failed", "reason": failure}
    doubts = doubts_among(findings)
    if doubts:
        reason = first_few(doubts, _MOST_IN_A_REASON, "; ", rest="; and {} more, in `findings`")
        return {"status": "untrustworthy", "reason": reason}
    return {"status": "ok"}


def listed(findings: Iterable[Finding]) -> dict[str, list[Any]]:
    """A summary's `findings`, and its `notes`: the texts of those that leave `status` alone."""
    distinct = list(dict.fromkeys(findings))
    return {"findings": [asdict(finding) for finding in distinct], "notes": notes_among(distinct)}


def doubts_among(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.text for finding in findings if finding.severity == "untrustworthy"))


def notes_among(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.text for finding in findings if finding.severity != "untrustworthy"))
