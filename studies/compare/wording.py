"""A comparison in words, the same in the terminal and on its page."""

import math
from collections.abc import Iterator

from trainbed.core.wording import counted
from trainbed.studies.compare.result import Comparison
from trainbed.studies.compare.statistics import Estimate, estimate

RANKINGS = {"slowdown": "mean slowdown", "mean_iteration_s": "mean iteration time"}
_AGAINST_BEST = {
    "higher": "Worse beyond noise",
    "borderline": "Worse, but borderline",
    "within noise": "Within noise of it",
    "identical": "Identical to it",
    "no spread": "Worse by the same amount on every seed, so not tested",
    "one seed": "Not tested, with one seed in common",
    "undecided": "Undecided, for a starved job or a warm-up that says otherwise",
    "lower": "Better on the seeds that the two share",
}
# What goes before a change, by whether this scheme and the first starved a job.
_BOUNDS = {(False, False): "", (True, False): ">", (False, True): "<", (True, True): "?"}


def method(result: Comparison) -> Iterator[str]:
    jobs_by_count: dict[int, list[str]] = {}
    for job, count in result.warmup.items():
        jobs_by_count.setdefault(count, []).append(job)
    for_all = len(jobs_by_count) == 1
    if parts := [
        f"{counted(count, 'iteration')} of {'each job' if for_all else ', '.join(jobs)}"
        for count, jobs in jobs_by_count.items()
    ]:
        yield f"Warm-up left out: {'; '.join(parts)}."
        yield f"Slowdown is against each job alone under {result.alone_scheme}."
        yield "Times and slowdowns are taken for each job, and then averaged with equal weight."
    if len(result.seeds) > 1:
        yield "± is a 95% confidence interval over seeds."


def with_margin(found: Estimate | None, scale: float = 1, decimals: int | None = None, bound: bool = False) -> str:
    """To four digits, unless `decimals` says otherwise."""
    if found is None:
        return "-"
    mean = scale * found.mean
    if decimals is None:
        decimals = max(3 - math.floor(math.log10(mean)), 0) if mean > 0 else 0
    margin = "" if found.margin is None else f" ±{scale * found.margin:.{decimals}f}"
    sign = ">" if bound else ""
    return f"{sign}{mean:.{decimals}f}{margin}"


def alone_time(result: Comparison, job: str) -> str:
    """In milliseconds, as the mean over seeds."""
    found = estimate(result.alone_s[job].values())
    return with_margin(found and Estimate(found.mean, None, found.count), 1000)


def change(result: Comparison, name: str, figure: str) -> tuple[str, str]:
    first, scheme = next(iter(result.schemes.values())), result.schemes[name]
    difference = scheme.against_first[figure]
    if difference is None:
        return "-", "-"
    bound = _BOUNDS[bool(scheme.starved), bool(first.starved)]
    scale = 100 / difference.reference
    margin = "" if difference.margin is None else f" ±{scale * difference.margin:.2f}"
    word = {"lower": "better", "higher": "worse"}.get(difference.verdict, difference.verdict)
    return f"{bound}{scale * difference.mean:+.2f}{margin}", word


def verdict(result: Comparison) -> str:
    if result.best is None:
        starved = any(scheme.starved for scheme in result.schemes.values())
        return "No scheme is named best, as the lowest figure has a starved job in it." if starved else ""
    groups = {
        words: [name for name, own in result.schemes.items() if own.against_best and own.against_best.verdict == key]
        for key, words in _AGAINST_BEST.items()
    }
    verdicts = " ".join(f"{words}: {', '.join(names)}." for words, names in groups.items() if names)
    lowest = f"{result.best}, at {ranked_figure(result, result.best)}"
    aside = [n for n, own in result.schemes.items() if n != result.best and not own.against_best]
    scope = f", leaving out {', '.join(aside)}" if aside else ""
    return f"Lowest {RANKINGS[result.ranked_by]}{scope}: {lowest}. {verdicts}"


def ranked_figure(result: Comparison, name: str) -> str:
    scheme, (scale, unit) = result.schemes[name], (1, "") if result.ranked_by == "slowdown" else (1000, " ms")
    return with_margin(scheme.figures[result.ranked_by], scale, bound=bool(scheme.starved)) + unit


def pairing(result: Comparison) -> str:
    pairs = math.comb(len(result.schemes), 2)
    if len(result.seeds) < 2 or not pairs:
        return ""
    text = "Differences are paired by seed."
    if pairs > 1:
        text += f" Verdicts allow for {pairs} pairs of schemes: a borderline one holds only for its pair alone."
    return f"{text} Within noise does not mean equal."
