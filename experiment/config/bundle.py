"""An experiment and the files that it names, as one folder that runs anywhere."""

from pathlib import Path
from typing import Any, NamedTuple

from trainbed.controller.schemes import split_reference
from trainbed.core.layout import SOURCES
from trainbed.experiment.config.congestion import is_source
from trainbed.experiment.config.loading import Loaded
from trainbed.experiment.config.scheme_choice import BASE


class Bundle(NamedTuple):
    resolved: dict[str, Any]  # the experiment, with every default
    files: dict[str, bytes]  # the user's own, by the relative paths that `resolved` gives them


def bundle(loaded: Loaded) -> Bundle:
    resolved = loaded.experiment.resolved()
    plan = loaded.plan
    files = {}
    parts = split_reference(plan.scheme.reference)
    if parts:
        file, class_name = parts
        name = f"{SOURCES}/{file.name}"
        files[name] = file.read_bytes()
        resolved = with_scheme_at(resolved, f"{name}:{class_name}")
    for section in (resolved, *resolved["jobs"]):
        if is_source(section.get("cc", "")):
            module = next(module for module in plan.modules if Path(section["cc"]).samefile(module.file))
            section["cc"] = f"{SOURCES}/{module.name}.c"
            files[section["cc"]] = module.source
    for section, job in zip(resolved["jobs"], loaded.experiment.jobs, strict=True):
        keys, own_files = job.bundled()
        section.update(keys)
        files |= own_files
    return Bundle(resolved, files)


def with_scheme_at(resolved: dict[str, Any], reference: str) -> dict[str, Any]:
    """With its own scheme's file named anew."""
    entry = resolved.get("schemes", {}).get(resolved["scheme"])
    if entry and BASE in entry:
        return resolved | {"schemes": resolved["schemes"] | {resolved["scheme"]: entry | {BASE: reference}}}
    return resolved | {"scheme": reference} | ({"schemes": {reference: entry}} if entry else {})


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
