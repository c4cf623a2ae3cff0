"""Finding a policy by its name, or as FILE.py:Class."""

import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from trainbed.core.errors import InputError, suggest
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
    module = sys.modules["trainbed_user_policy"] = types.ModuleType("trainbed_user_policy")
    module.__file__ = str(file)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        raise _failure(file, "could not be loaded", error) from None
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Policy) and value is not Policy
    }
    if name not in found:
        remedy = suggest(name, found) if found else "Derive a class from trainbed.Policy."
        raise InputError(f"{file} has no policy called '{name}'. {remedy}")
    if inspect.isabstract(found[name]):
        raise InputError(f"{file}: {name} decides nothing. Give it a method schedule(self, state).")
    try:
        return found[name]()
    except Exception as error:
        raise _failure(file, f"{name}() could not be made without arguments", error) from None


def _failure(file: Path, what: str, error: Exception) -> InputError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return InputError(f"{file}{f':{lines[-1]}' if lines else ''}: {what}: {type(error).__name__}: {error}")
