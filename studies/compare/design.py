"""The runs of a comparison: each scheme on each seed, and each job alone. All are validated before any starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainbed.controller.schemes import GNN_PLANNERS, scheme_class
from trainbed.core.documents import parse_yaml
from trainbed.core.errors import InputError
from trainbed.core.progress import Progress, no_progress
from trainbed.core.tuning import USUAL_TUNING
from trainbed.experiment.config.loading import Loaded, interpret, load
from trainbed.model.plan import Plan
from trainbed.report.folder.settings import as_yaml
from trainbed.report.job_figures import JobShape
from trainbed.studies.batch.point import Point, make_point
from trainbed.studies.sweep.expansion import check_warmup, expand, job_shapes
from trainbed.studies.sweep.grid import MAX_POINTS, Grid


@dataclass(frozen=True)
class Request:
    schemes: Sequence[str]
    repeats: int = 5
    seed: int | None = None  # the first; None for the file's
    warmup: int | None = None  # None to suit each job's length
    alone: str = "dctcp"  # the scheme of the runs that slowdowns are against

    def __post_init__(self) -> None:
        if not self.schemes:
            raise InputError("there is no scheme to compare. Name them, as in --schemes dctcp,cubic.")
        most = MAX_POINTS // len(self.schemes)
        if not 1 <= self.repeats <= most:
            raise InputError(f"--repeats {self.repeats}: use 1 to {most}. An interval needs at least 2.")


@dataclass(frozen=True)
class Trial:
    """All that is run on one seed."""

    jobs: Mapping[str, JobShape]
    together: Mapping[str, Point]  # by scheme
    alone: Mapping[str, Point]  # by job
    references: frozenset[str]  # the schemes that are no rivals, as they pay no control delay
    first_plans: Mapping[str, Plan]  # by scheme, on the comparison's first seed


def design(
    file: Path, request: Request, sets: Sequence[str] = (), clock: str | None = None, progress: Progress = no_progress
) -> dict[int, Trial]:
    first = load(file, scheme=request.schemes[0], seed=request.seed, clock=clock, sets=sets).plan.seed
    seeds = range(first, first + request.repeats)
    together: dict[int, dict[str, Point]] = {seed: {} for seed in seeds}
    for item in expand(file, Grid({}, request.schemes, seeds), sets, clock, progress):
        together[item.point.seed][item.scheme] = item.point
    loaded = {name: load(file, scheme=name, seed=first, clock=clock, sets=sets) for name in request.schemes}
    _check_congestion_controls(loaded)
    plans = {label: item.plan for label, item in zip(together[first], loaded.values(), strict=True)}
    references = frozenset(label for label, plan in plans.items() if scheme_class(plan.scheme.reference).instant)
    trials = {}
    for seed in seeds:
        try:
            baseline = load(file, scheme=request.alone, seed=seed, clock=clock, sets=sets)
        except InputError as error:
            raise InputError(str(error).replace(f"--scheme {request.alone}:", f"--alone {request.alone}:")) from None
        jobs = job_shapes(baseline.plan)
        check_warmup(jobs, request.warmup)
        alone = {name: _alone(file, baseline, name) for name, job in jobs.items() if job.iterates}
        trials[seed] = Trial(jobs, together[seed], alone, references, plans)
        progress("Checking each job alone", len(trials) / len(seeds))
    return trials


def distinct_points(trials: Mapping[int, Trial]) -> list[Point]:
    """Seed by seed, so that an interruption leaves whole seeds. A file's only job is alone in its own run."""
    points = (point for trial in trials.values() for point in (*trial.alone.values(), *trial.together.values()))
    return list({point.name: point for point in points}.values())


def _check_congestion_controls(loaded: Mapping[str, Loaded]) -> None:
    """Rows called `cubic` and `bbr` must not both turn out to have run something else."""
    overridden: dict[str, tuple[str, str]] = {}
    for name, item in loaded.items():
        if item.experiment.cc and item.plan.scheme.label == item.plan.scheme.reference.rpartition("/")[2]:
            own = scheme_class(item.plan.scheme.reference).congestion_control
            other, its_own = overridden.setdefault(item.experiment.cc, (name, own))
            if its_own != own:
                raise InputError(
                    f"`cc` would make both '{other}' and '{name}' run {item.plan.scheme.congestion_control}. Move it "
                    "to a variant, as in `schemes: {mine: {base: dctcp, cc: mine.c}}`, and compare 'mine'."
                )


def _alone(file: Path, baseline: Loaded, job: str) -> Point:
    """From the resolved experiment, so that the job keeps its hosts, start, paths and jitter."""
    resolved = baseline.experiment.resolved_with_credentials()
    resolved |= {"capture": [], "jobs": [entry for entry in resolved["jobs"] if entry["name"] == job]}
    if baseline.plan.scheme.reference in GNN_PLANNERS and resolved["jobs"][0]["kind"] != "gnn":
        # To any other job a planner is DCTCP.
        (given,) = resolved["schemes"].values()
        resolved |= {"scheme": "dctcp", "schemes": {"dctcp": {key: given[key] for key in USUAL_TUNING}}}
    document = parse_yaml(as_yaml(resolved), f"job '{job}' of {file}, run alone")
    document.folder, document.places = file.parent, {}  # its lines are not the file's
    return make_point(f"job={job} alone seed={baseline.plan.seed}", interpret(document))
