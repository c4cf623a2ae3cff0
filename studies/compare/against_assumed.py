"""The table that sets each scheme's iteration times beside those that a scheduler assumed."""

from trainbed.report.assumed_speed import speed_share
from trainbed.studies.compare.analysis import SchemeResult
from trainbed.studies.compare.result import Comparison
from trainbed.studies.compare.statistics import Estimate
from trainbed.studies.compare.wording import alone_time, with_margin

MEANING = "In brackets: the measured speed, as a share of the assumed one."


def assumed_rows(result: Comparison, schemes: list[str]) -> list[list[str]]:
    """Job, assumed, alone and each scheme, in milliseconds an iteration."""
    return [
        [
            *(job, with_margin(Estimate(assumed_s, None, 1), 1000), alone_time(result, job)),
            *(_measured(result.schemes[name], job, assumed_s) for name in schemes),
        ]
        for job, assumed_s in result.assumed_s.items()
    ]


def _measured(scheme: SchemeResult, job: str, assumed_s: float) -> str:
    found, starved = scheme.over_seeds("mean_iteration_s", job), job in scheme.starved
    if not found:
        return "-"
    return f"{with_margin(found, 1000, bound=starved)} ({speed_share(assumed_s, found.mean, starved)})"
