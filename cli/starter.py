"""Copies a shipped example, with the files that it needs, to where the user wants it."""

import os
import shlex
from importlib import resources
from pathlib import Path

from trainbed.core.errors import InputError, suggest

_SCHEMA = "trainbed.schema.json"


def schema_text() -> str:
    return resources.files("trainbed.experiment").joinpath(_SCHEMA).read_text(encoding="utf-8")


def examples_folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    installed = Path(__file__).with_name("examples")
    return installed if installed.is_dir() else Path(__file__).parent.with_name("examples")


def example_names() -> list[str]:
    return sorted(path.stem for path in examples_folder().glob("*.yaml"))


def write_example(name: str, file: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files that it wrote, and those that it needs and found there already."""
    from trainbed.system.drafts import all_or_nothing  # late, as every command imports this module

    if name not in example_names():
        raise InputError(f"--example {name}: there is no such example. {suggest(name, example_names())}")
    text = (examples_folder() / f"{name}.yaml").read_text(encoding="utf-8")
    needed = {
        file.parent / path.name: path.read_text(encoding="utf-8")
        for path in sorted(examples_folder().glob("*.*"))
        if path.suffix != ".yaml" and path.name in text
    }
    # A copy, because the editor may be on the other side of a VM's shared folder.
    needed[file.parent / _SCHEMA] = schema_text()
    if file in needed:
        raise InputError(f"{file}: the example needs that name for another file. Choose one such as 'mine.yaml'.")
    if str(file).isprintable():
        text = text.replace(f"examples/{name}.yaml", shlex.quote(str(file)))
    if os.path.lexists(file):
        raise InputError(f"{file}: it exists already, and is left as it is. Choose another name, or remove it.")
    kept = [path for path in needed if os.path.lexists(path)]
    with all_or_nothing() as drafts:
        written = [drafts.write(file, f"# yaml-language-server: $schema={_SCHEMA}\n{text}")]
        written += [drafts.write(path, content) for path, content in needed.items() if path not in kept]
        drafts.postpone(file)  # or after a kill it would stop a second try from adding the others
    return written, kept
