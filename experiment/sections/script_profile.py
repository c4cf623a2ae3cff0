"""A script's profile as a file."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from trainbed.core.documents import in_lower_case, parse_yaml, read_text
from trainbed.core.errors import InputError, suggest
from trainbed.core.secret_references import masked_command
from trainbed.experiment.sections.complaints import validated
from trainbed.experiment.sections.fields import AnySize, Section, Time
from trainbed.experiment.sections.models import Dtype
from trainbed.workloads.recording import PAUSES, TRANSFERS, Mark, Recording, mismatch

FORMAT = 1
_Rank = Annotated[int, Field(ge=0)]


def _known(word: str) -> str:
    known = (*TRANSFERS, *PAUSES)
    if word.lower() not in known:
        raise ValueError(f"a script does no '{word}'. {suggest(word, known)}")
    return word.lower()


class MarkSection(Section):
    compute: Time
    then: Annotated[str, AfterValidator(_known)]
    bytes: AnySize = Field("0B")  # type: ignore[assignment]
    peer: _Rank | None = None
    group: Annotated[tuple[_Rank, ...], Field(min_length=1)] | None = None
    tag: int = 0
    dtype: Dtype = "fp32"
    awaits: _Rank | None = None


class ProfileFile(Section):
    format: Annotated[int, Field(ge=FORMAT, le=FORMAT)]
    kind: Literal["script"]
    command: list[str] = Field([])
    device: str
    iterations: Annotated[int, Field(ge=1)]
    ranks: Annotated[list[Annotated[list[MarkSection], Field(min_length=1)]], Field(min_length=2)]


def read_recording(path: Path) -> Recording:
    # JSON may be indented with tabs, which YAML refuses.
    document = parse_yaml(read_text(path).replace("\t", " "), str(path), in_lower_case)
    if not isinstance(document.data, dict) or str(document.data.get("kind")).lower() != "script":
        raise InputError(
            f"{path} is not a script's profile. Make one with 'trainbed profile --ranks 2 -- python train.py'. "
            "A model's profile goes in a job of kind allreduce."
        )
    file = validated(ProfileFile, document)
    ranks = tuple(tuple(_mark(section) for section in marks) for marks in file.ranks)
    for rank, marks in enumerate(ranks):
        for place, mark in enumerate(marks):
            if mark.awaits is not None and mark.awaits >= place:
                problem = f"{mark.awaits} is not an earlier entry. Use a number below {place}."
                raise InputError(document.describe(("ranks", rank, place, "awaits"), problem))
    return Recording(ranks, file.device, file.iterations, masked_command(file.command))


def _mark(section: MarkSection) -> Mark:
    return Mark(**dict(section))._replace(group=section.group and tuple(sorted(set(section.group))))


def read_replayable(path: Path) -> Recording:
    recording = read_recording(path)
    problem = mismatch(recording.ranks)
    if problem:
        raise InputError(f"{path} cannot be replayed: {problem}. Give it to a job of kind command instead.")
    return recording


def as_text(recording: Recording) -> str:
    """JSON, with a line for each mark."""
    head = {"format": FORMAT, "kind": "script", "command": recording.command, "device": recording.device}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    ranks = ("  [\n" + ",\n".join(f"   {json.dumps(_entry(m))}" for m in marks) + "\n  ]" for marks in recording.ranks)
    return "\n".join(
        ["{", *lines, f' "iterations": {recording.iterations},', ' "ranks": [', ",\n".join(ranks), " ]", "}\n"]
    )


def _entry(mark: Mark) -> dict[str, Any]:
    given = {key: value for key, value in mark._asdict().items() if value != Mark._field_defaults.get(key, ...)}
    return given | {"compute": f"{mark.compute}ns"} | ({"bytes": f"{mark.bytes}B"} if mark.bytes else {})
