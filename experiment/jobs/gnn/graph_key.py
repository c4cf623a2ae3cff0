"""The `graph` of a GNN job: a file, a size-only profile, or a synthetic graph."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, model_validator

from trainbed.core.errors import InputError, SettingError, suggest
from trainbed.experiment.jobs.context import Locate
from trainbed.experiment.sections.fields import Portion, Section, Share, key_error
from trainbed.workloads.gnn.catalogue import MOST_CLASSES, MOST_NODES, PROFILES

MOST_BUNDLED_BYTES = 20_000_000

USUAL_FEATURES, USUAL_CLASSES, USUAL_TRAIN_SHARE = 128, 8, 0.6
# Each source of a graph: what to call it, its other keys, and the defaults that do not depend on a file.
_SOURCES: dict[str, tuple[str, dict[str, float | None]]] = {
    "path": ("a file", {"features": None, "classes": None, "train_share": None, "seed": 0}),
    "profile": ("a profile", {"locality": None}),
    "nodes": (
        "a synthetic graph",
        {"degree": 10, "communities": None, "mixing": 0.1, "features": USUAL_FEATURES, "classes": USUAL_CLASSES}
        | {"train_share": USUAL_TRAIN_SHARE, "seed": 0},
    ),
}


class GraphSection(Section):
    path: str | None = Field(None, description="an edge list or an npz file")
    profile: str | None = Field(None, description=f"sizes only: {', '.join(PROFILES)}")
    nodes: Annotated[int, Field(ge=10, le=MOST_NODES)] | None = Field(None, description="of a synthetic graph")
    degree: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        None, description="its mean degree, before repeated edges are dropped\nDefault: 10"
    )
    communities: Annotated[int, Field(ge=2, le=MOST_NODES)] | None = Field(
        None, description="of equal size, each of one class\nDefault: one a class"
    )
    mixing: Portion | None = Field(None, description="the share of its edges that ignore communities\nDefault: 10%")
    features: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        None, description=f"a node, where they are generated\nDefault: {USUAL_FEATURES}"
    )
    classes: Annotated[int, Field(ge=2, le=MOST_CLASSES)] | None = Field(
        None, description=f"where labels are generated\nDefault: {USUAL_CLASSES}"
    )
    train_share: Share | None = Field(None, description="of the labelled nodes, where the split is made\nDefault: 60%")
    locality: Portion | None = Field(
        None, description="of a profile: the share of a batch's nodes in its home store\nDefault: 70%"
    )
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = Field(
        None, description="of all that is generated, and of the partition\nDefault: 0"
    )
    _digest: str = PrivateAttr("")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        return {"profile" if data.lower() in PROFILES else "path": data}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key in _SOURCES if getattr(self, key)]
        if not given:
            choices = f"a file, a profile ({', '.join(PROFILES)}), or a synthetic graph's size, as in {{nodes: 5000}}"
            raise ValueError(f"name {choices}.")
        name, defaults = _SOURCES[given[0]]
        for key in type(self).model_fields:
            if getattr(self, key) is None:
                setattr(self, key, defaults.get(key))
            elif key != given[0] and key not in defaults:
                raise key_error(key, f"`{given[0]}` makes this {name}, which takes no `{key}`. Remove one of the two.")
        if self.path and "\0" in self.path:
            raise key_error("path", "it has a NUL character. Remove that.")
        if self.profile:
            self.profile = self.profile.lower()
            if self.profile not in PROFILES:
                raise key_error("profile", f"unknown profile '{self.profile}'. {suggest(self.profile, PROFILES)}")
        if self.train_share == 0:
            raise key_error("train_share", "0% leaves nothing to train on. Use a share such as 60%.")
        if self.nodes and self.classes and self.degree:
            communities = self.communities or self.classes
            if not self.classes <= communities <= self.nodes // 2:
                problem = f"{self.nodes} nodes cannot form {communities} communities of {self.classes} classes."
                remedy = "Have a community or more for each class, and two nodes or more for each community."
                raise key_error("communities" if self.communities else "nodes", f"{problem} {remedy}")
            if self.degree > self.nodes:
                raise key_error("degree", f"{self.degree} is more than the {self.nodes} nodes. Use a lower one.")
        return self

    def read_files(self, locate: Locate) -> None:
        """The path becomes absolute, so that a result names the same file."""
        if not self.path:
            return
        path = locate(os.path.expanduser(self.path), ("graph", "path"))
        given, self.path = self.path, str(path)
        try:
            self.fingerprint()
        except InputError as error:
            hint = "" if path.suffix or os.path.exists(path) else f" Or name a profile. {suggest(given, PROFILES)}"
            raise SettingError(("graph",), f"{error}{hint}") from None

    def bundled(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The key as a bundle has it, and its files. A large file stays where it is."""
        key = self.model_dump(mode="json", exclude_none=True)
        path = Path(self.path or "")
        if not self.path or path.stat().st_size > MOST_BUNDLED_BYTES:
            return key, {}
        content = path.read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        if digest != self.fingerprint():
            raise InputError(f"{path}: it changed while it was in use. Run the command again.")
        suffix = path.suffix if path.suffix[1:].isalnum() else ""
        key["path"] = f"sources/graph-{digest[:8]}{suffix}"
        return key, {key["path"]: content}

    def fingerprint(self) -> str:
        """Of its file, if it has one."""
        from trainbed.workloads.gnn.files import fingerprint  # it loads numpy

        self._digest = self._digest or (fingerprint(Path(self.path)) if self.path else "")
        return self._digest
