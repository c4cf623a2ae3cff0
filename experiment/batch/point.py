"""A point: one run of a batch, with all that another process or machine needs to make it."""

import hashlib
import re
from dataclasses import dataclass

from trainbed.experiment.batch.identity import installed_scheme_identity, trainbed_identity
from trainbed.experiment.bundle import bundle
from trainbed.experiment.folder import EXPERIMENT, as_yaml
from trainbed.experiment.loading import Loaded
from trainbed.model.plan import Clock
from trainbed.testbed.memory import needed_memory


@dataclass(frozen=True)
class Point:
    label: str  # for people; it plays no part in the name
    name: str  # of its result folder; equal for two points only if they are the same run
    files: tuple[tuple[str, bytes], ...]  # the experiment and the user's code, as they were when it was validated
    scheme: str
    seed: int
    clock: Clock
    jobs: tuple[str, ...]
    memory: int  # to set aside while it runs
    scale: int = 1


def make_point(label: str, loaded: Loaded) -> Point:
    plan, scheme = loaded.plan, loaded.plan.scheme.label
    resolved, files = bundle(loaded)
    files[EXPERIMENT] = as_yaml(resolved).encode()
    code = trainbed_identity(), installed_scheme_identity(plan.scheme.reference)
    scripts = [job.details for job in plan.scripts]  # they stay where they are, so only their fingerprints count
    digest = hashlib.sha256(repr((code, files, *scripts)).encode()).hexdigest()[:16]
    return Point(
        label=label,
        name=f"{file_name(scheme.rpartition(':')[2])}-seed{plan.seed}-{digest}",
        files=tuple(files.items()),
        scheme=scheme,
        seed=plan.seed,
        clock=plan.clock,
        scale=plan.scale,
        jobs=tuple(job.name for job in plan.jobs),
        memory=3 * needed_memory(plan) // 2,  # the half is for sockets, queues and the launching process
    )


def file_name(text: str) -> str:
    """Users' text as part of a file's name. Different texts may give the same."""
    return re.sub(r"[^A-Za-z0-9._-]+", "_", text)[:80]
