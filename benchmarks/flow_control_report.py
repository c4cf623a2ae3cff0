"""The tables of the flow-control study, as Markdown, from its record of runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean

from markdown_table import print_table

from trainbed.core.tables import read_table
from trainbed.studies.compare.statistics import estimate, paired_difference

RIVALS = ("dctcp", "pias", "aalo", "crux", "mltcp", "cassini", "hedera")
HALVES = ("gsched-priority", "gsched-flow")


class Record:
    def __init__(self, file: Path) -> None:
        self.runs: dict[tuple[str, str], dict[int, dict[str, str]]] = defaultdict(dict)
        for row in read_table(file):
            self.runs[row["mix"], row["scheme"]][int(row["seed"])] = row
        self.mixes = list(dict.fromkeys(mix for mix, _ in self.runs))
        self.seeds = list(self.runs[self.mixes[0], "dctcp"])

    def rows(self, mix: str, scheme: str) -> dict[int, dict[str, str]]:
        """A dumbbell has one path, so Gsched on ECMP's paths is Gsched there."""
        return self.runs.get((mix, scheme)) or self.runs[mix, scheme.removesuffix("-ecmp")]

    def jobs(self, mix: str, scheme: str) -> dict[int, list[float]]:
        return {seed: list(map(float, row["slowdowns"].split())) for seed, row in self.rows(mix, scheme).items()}

    def slowdowns(self, mix: str, scheme: str) -> dict[int, float]:
        if scheme == "bound":
            return {seed: float(row["bound"]) for seed, row in self.rows(mix, "dctcp").items()}
        return {seed: mean(jobs) for seed, jobs in self.jobs(mix, scheme).items()}

    def in_mix(self, mix: str, scheme: str) -> float:
        return mean(self.slowdowns(mix, scheme).values())

    def overall(self, scheme: str) -> dict[int, float]:
        return {seed: mean(self.slowdowns(mix, scheme)[seed] for mix in self.mixes) for seed in self.seeds}

    def total(self, scheme: str, column: str, mixes: Sequence[str] = ()) -> int:
        return sum(int(row[column]) for mix in mixes or self.mixes for row in self.rows(mix, scheme).values())

    def against_dctcp(self, scheme: str) -> list[float]:
        """Each job's time over its time under DCTCP, on each seed."""
        return [
            own / base
            for mix in self.mixes
            for seed, jobs in self.jobs(mix, scheme).items()
            for own, base in zip(jobs, self.jobs(mix, "dctcp")[seed], strict=True)
        ]


def report(file: Path) -> None:
    record = Record(file)
    schemes = sorted({scheme for _, scheme in record.runs}, key=lambda scheme: mean(record.overall(scheme).values()))
    print_table(
        ("Scheme", *record.mixes, "All"),
        (
            (name, *(_cell(record, mix, name) for mix in record.mixes), _overall(record, name))
            for name in ("bound", *schemes)
        ),
    )
    print_table(
        ("Scheme", "Less Gsched's", "Worst job over its DCTCP time", "Timeouts", "Drops"),
        (
            (
                *(
                    name,
                    _difference(record, name, len(schemes) - 1),
                    f"{_mark(record, name)}{max(record.against_dctcp(name)):.2f}",
                ),
                *(record.total(name, "timeouts"), record.total(name, "drops")),
            )
            for name in schemes
        ),
    )
    _where_gsched_loses(record)


def _where_gsched_loses(record: Record) -> None:
    """In each mix, Gsched against the best other scheme and the reference; and the jobs that it slows most."""
    for mix in record.mixes:
        best = min((*RIVALS, *HALVES), key=lambda name: record.in_mix(mix, name))
        against = {name: record.in_mix(mix, "gsched") / record.in_mix(mix, name) - 1 for name in (best, "ideal")}
        timeouts = record.total("gsched", "timeouts", [mix])
        print(f"{mix}:", *(f"{share:+.1%} against {name};" for name, share in against.items()), timeouts, "timeouts")
    ratios = record.against_dctcp("gsched")
    print(f"Jobs over 1.25 times their DCTCP time: {sum(ratio > 1.25 for ratio in ratios)} of {len(ratios)}")


def _cell(record: Record, mix: str, scheme: str) -> str:
    return _mark(record, scheme, [mix]) + _interval(record.slowdowns(mix, scheme).values(), digits=2)


def _overall(record: Record, scheme: str) -> str:
    return _mark(record, scheme) + _interval(record.overall(scheme).values())


def _mark(record: Record, scheme: str, mixes: Sequence[str] = ()) -> str:
    """A job was starved when a run ended, so the figure is only a lower bound."""
    return "≥" if scheme != "bound" and record.total(scheme, "starved", mixes) else ""


def _interval(values: Iterable[float], digits: int = 3) -> str:
    found = estimate(list(values))
    assert found is not None
    return f"{found.mean:.{digits}f} ±{found.margin or 0:.{digits}f}"


def _difference(record: Record, scheme: str, comparisons: int) -> str:
    found = paired_difference(record.overall(scheme), record.overall("gsched"), comparisons)
    if scheme == "gsched" or found is None:
        return ""
    return f"{found.mean:+.3f} ±{found.margin or 0:.3f}, {found.verdict}"
