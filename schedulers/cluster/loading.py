"""Finding a policy by its name, or as FILE.py:Class."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from trainbed.core.errors import InputError, suggest
from trainbed.core.user_code import error_in_file, find_subclass, run_source
from trainbed.schedulers.cluster.policy import Policy


def split_policies(names: str | Iterable[str], built_in: Iterable[str]) -> list[str]:
    """The names in `a,b,c`, each once. `all` stands for those that are built in."""
    found = [name.strip() for name in (names.split(",") if isinstance(names, str) else names) if name.strip()]
    if not found:
        raise InputError("--policy names no policy. Give one, or several with commas between them.")
    return list(dict.fromkeys(each for name in found for each in (built_in if name == "all" else [name])))


def load_policy(reference: str, built_in: Mapping[str, Callable[[], Policy]]) -> Policy:
    """A new instance."""
    file, _, name = reference.rpartition(":")
    if file:
        return _from_file(Path(file), name)
    if name.lower() in built_in:
        return built_in[name.lower()]()
    remedy = "Add the class, as in 'mine.py:Mine'." if name.endswith(".py") else suggest(name, built_in)
    raise InputError(f"unknown policy '{name}'. {remedy}")


def _from_file(file: Path, name: str) -> Policy:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the policy {file}: {error.strerror}. Check its path.") from None
    try:
        names = run_source(source, file, "policy")
    except Exception as error:
        raise error_in_file(file, "could not be loaded:", error) from None
    kind = find_subclass(names, Policy, name, file)  # type: ignore[type-abstract]
    if inspect.isabstract(kind):
        raise InputError(f"{file}: {name} decides nothing. Give it a method schedule(self, state).")
    try:
        return kind()
    except Exception as error:
        raise error_in_file(file, f"{name}() could not be made without arguments:", error) from None
