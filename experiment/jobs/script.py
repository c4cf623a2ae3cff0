"""The entries of `jobs` of kind `command` and `replay`."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PrivateAttr, field_validator, model_validator

from trainbed.core.credentials import mask
from trainbed.core.documents import Document
from trainbed.core.errors import InputError, KeyPath, SettingError
from trainbed.core.findings import note, warning
from trainbed.core.layout import file_stem
from trainbed.core.secret_references import masked_command
from trainbed.core.units import format_share, format_time
from trainbed.experiment.jobs.base import ComputingJob
from trainbed.experiment.jobs.executable import find_command, fingerprint
from trainbed.experiment.sections.fields import Size, Time, key_error
from trainbed.experiment.sections.models import GpuSection
from trainbed.experiment.sections.script_profile import read_recording, read_replayable
from trainbed.topologies.network import Network
from trainbed.workloads.program import Job
from trainbed.workloads.recording import Recording, replay_programs
from trainbed.workloads.script import Boundary, Charge, ScriptJob
from trainbed.workloads.training import Precision

_ASSUMED_EFFICIENCY = 0.5
_CHARGES = ("compute", "profile", "gpu")


class ProfiledJob(ComputingJob):
    profile: str | None = None
    _recording: Recording | None = PrivateAttr(None)

    def read_files(self, document: Document, place: KeyPath) -> None:
        """Paths become absolute, so that a result's experiment names the same files."""
        if self.profile is not None:
            key = (*place, "profile")
            self.profile = str(path := document.locate(Path(os.path.expanduser(self.profile)), key))
            try:
                self._recording = (read_replayable if self.kind == "replay" else read_recording)(path)
            except InputError as error:
                raise SettingError(key, str(error)) from None

    def recording(self) -> Recording | None:
        if self._recording and (ranks := len(self._recording.ranks)) != len(self.hosts):
            remedy = f"Use {ranks}, or profile it again with --ranks {len(self.hosts)}."
            raise SettingError(("profile",), f"it is of {ranks} ranks, and the job has {len(self.hosts)}. {remedy}")
        return self._recording


def _measured(recording: Recording) -> str:
    return f"measured on {recording.device}, as medians of {recording.iterations} iterations"


def _speeds(gpu: GpuSection) -> dict[str, float]:
    share = gpu.efficiency or _ASSUMED_EFFICIENCY
    return {dtype: 1e12 * share * gpu.peak(dtype) for dtype in get_args(Precision)}


class ReplayJob(ProfiledJob):
    kind: Literal["replay"]
    profile: str

    @property
    def mark_count(self) -> int:
        return sum(map(len, self._recording.ranks)) if self._recording else 0

    def compile(self, seed: int, network: Network) -> Job:
        recording = self.recording()
        assert recording
        findings = [
            note(
                "job-inputs",
                f"Job '{self.name}' replays a script. Its compute times were {_measured(recording)}.",
                self.name,
            )
        ]
        if any(mark.then == "reduce" for mark in recording.ranks[0]):
            findings.append(note("job-inputs", f"Job '{self.name}' replays each reduce as an all-reduce.", self.name))
        details = {"compute": {"source": "profile", "device": recording.device}}
        return replace(self.compiled(replay_programs(recording), seed), findings=tuple(findings), details=details)


class CommandJob(ProfiledJob):
    uses_gloo = False  # it brings its own torch

    kind: Literal["command"]
    command: Annotated[list[str], Field(min_length=1)]
    folder: str = "."
    env: dict[str, str] | None = None
    writable: list[str] | None = None
    compute: Time | None = None
    gpu: GpuSection | None = None
    iteration: Boundary = "optimizer"
    memory: Size = Field("2GB")  # type: ignore[assignment]

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, command: Any) -> Any:
        try:
            return shlex.split(command) if isinstance(command, str) else command
        except ValueError:
            raise ValueError(f"a quote in {mask(command)!r} is not closed. Close it, or list the words.") from None

    @field_validator("writable", mode="before")
    @classmethod
    def _one_or_more(cls, folders: Any) -> Any:
        return [folders] if isinstance(folders, str) else folders

    @field_validator("iteration", mode="before")
    @classmethod
    def _either_spelling(cls, word: Any) -> Any:
        return word.lower().replace("optimiser", "optimizer") if isinstance(word, str) else word

    @model_validator(mode="after")
    def _charged_one_way(self) -> Self:
        if len(given := [key for key in _CHARGES if getattr(self, key) is not None]) > 1:
            raise key_error(given[1], f"`{given[0]}` already says how long it computes. Keep one of the two.")
        if self.profile and self.iteration != "optimizer":
            raise key_error("iteration", "a profile's iterations end with the optimiser's step. Remove one of the two.")
        if any("\0" in word for word in (*self.command, self.folder, *(self.writable or ()))):
            raise key_error("command", "it, or one of the job's folders, has a NUL character. Remove that.")
        if name := next((n for n, value in (self.env or {}).items() if not n or "=" in n or "\0" in n + value), None):
            raise key_error("env", f"{mask(name)!r} cannot be a variable. Write it as in {{EPOCHS: 2}}.")
        return self

    def read_files(self, document: Document, place: KeyPath) -> None:
        super().read_files(document, place)

        def located(name: str, *key: str | int) -> str:
            if not (folder := document.locate(Path(os.path.expanduser(name)), (*place, *key))).is_dir():
                raise SettingError((*place, *key), f"there is no folder {folder}. Make it, or correct the path.")
            return str(folder.resolve())

        self.folder = located(self.folder, "folder")
        self.writable = self.writable and [located(name, "writable", n) for n, name in enumerate(self.writable)]

    def compile(self, seed: int, network: Network) -> Job:
        try:
            command, remarks = find_command(self.command, Path(self.folder), self.env or {})
        except InputError as error:
            raise SettingError(("command",), str(error)) from None
        findings = [note("script-python", remark, self.name) for remark in remarks]
        charge = Charge(self.compute or 0, _speeds(self.gpu) if self.gpu else None, self.recording())
        if charge.recording and (then := charge.recording.command)[1:] not in ((), masked_command(self.command)[1:]):
            text = (
                f"Job '{self.name}' runs another command than its profile did ({shlex.join(then)}). If that changes "
                "how much it computes, as a batch size does, its times are wrong: profile it again."
            )
            findings.append(warning("other-command", text, self.name))
        source, logs = self._source(), tuple(self._logs())
        script = {
            "program": command.words[0],
            "fingerprint": fingerprint(command),
            "output": [f"logs/{n}" for n in logs],
        }
        account = f"Job '{self.name}' {self._account(charge)}"
        on_compute = (
            warning("free-compute", account, self.name) if source == "none" else note("job-inputs", account, self.name)
        )
        plain = replace(
            self.compiled(((),) * len(self.hosts), seed),
            findings=(*findings, on_compute),
            details={"compute": {"source": source}, "script": script},
        )
        folders = tuple(map(Path, self.writable or ()))
        own: dict[str, Any] = {"boundary": self.iteration, "logs": logs, "memory": self.memory, "writable": folders}
        return ScriptJob(**vars(plain), command=command, charge=charge, **own)

    def _source(self) -> str:
        sources = {"declared": self.compute is not None, "profile": self.profile, "flops": self.gpu}
        return next((name for name, is_given in sources.items() if is_given), "none")

    def _account(self, charge: Charge) -> str:
        if charge.recording:
            return f"is charged its profile's compute times, {_measured(charge.recording)}."
        if self.gpu:
            speed = f"{format_share(self.gpu.efficiency or _ASSUMED_EFFICIENCY)} of the peak of {self.gpu.type}"
            return f"is charged an estimate: the FLOPs of its products, convolutions, LSTMs and attention, at {speed}."
        if self.compute is not None:
            return f"is charged a declared {format_time(self.compute)} as each iteration begins, with no overlap."
        return "is charged nothing for computing, which takes no virtual time. Give it `compute`, `profile` or `gpu`."

    def _logs(self) -> Iterator[str]:
        return (f"{file_stem(self.name)}.rank{rank}.log" for rank in range(len(self.hosts)))
