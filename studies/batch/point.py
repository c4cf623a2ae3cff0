"""A point: one run of a batch, with all that another process or machine needs to make it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from trainbed.controller.schemes import split_reference
from trainbed.core.credentials import mask
from trainbed.core.layout import EXPERIMENT, file_name
from trainbed.core.redaction import Redactor
from trainbed.experiment.config.bundle import bundle
from trainbed.experiment.config.loading import Loaded
from trainbed.model.plan import Clock
from trainbed.report.folder.settings import as_yaml
from trainbed.studies.batch.identity import installed_scheme_identity, trainbed_identity
from trainbed.testbed.memory import needed_memory
from trainbed.testbed.setup.machine import Finding, examine_jobs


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
    credentials: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # for the references in its experiment
    scheme_folder: str | None = None  # where the user's own scheme has its other files
    needs: tuple[Finding, ...] = field(default=(), compare=False)  # of its jobs, as found where the point was made

    def shown(self, value: str, among: Sequence[str]) -> str:
        """A varied value for tables and labels. One that loses a credential is told from the others by its place."""
        redacted = mask(Redactor(credential for _, credential in self.credentials)(value))
        return value if redacted == value else f"{redacted} (value {among.index(value) + 1})"


def make_point(label: str, loaded: Loaded) -> Point:
    plan, scheme = loaded.plan, loaded.plan.scheme.label
    resolved, files = bundle(loaded)
    files[EXPERIMENT] = as_yaml(resolved).encode()
    code = trainbed_identity(), installed_scheme_identity(plan.scheme.reference)
    scripts = [job.details for job in plan.scripts]  # they stay where they are, so only their fingerprints count
    credentials = tuple(sorted(loaded.experiment.credentials().items()))
    digest = hashlib.sha256(repr((code, files, *scripts, _slow_digest(credentials))).encode()).hexdigest()[:16]
    own_scheme = split_reference(plan.scheme.reference)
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
        credentials=credentials,
        scheme_folder=str(own_scheme[0].parent) if own_scheme else None,
        needs=tuple(examine_jobs(plan)),
    )


@cache
def _slow_digest(credentials: tuple[tuple[str, str], ...]) -> bytes:
    """They count, since a setting may have been taken for one. Slow, so that a folder's name is poor help to guess."""
    return hashlib.scrypt(ascii(credentials).encode(), salt=b"trainbed", n=2**14, r=8, p=5) if credentials else b""
