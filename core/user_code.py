"""Loads a user's Python file: a scheme, a policy, a model or a Mininet topology."""

import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from trainbed.core.errors import InputError, suggest

_Base = TypeVar("_Base")


def run_source(source: bytes, file: Path, role: str) -> dict[str, Any]:
    """The names that the file defines. It does not run as `__main__`, and whatever it raises goes to the caller."""
    module = types.ModuleType(module_name(role))
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # where pickle, dataclasses and pydantic look for its classes
    exec(compile(source, file, "exec"), vars(module))
    return vars(module)


def module_name(role: str) -> str:
    return f"trainbed_user_{role}"


def find_subclass(names: Mapping[str, Any], base: type[_Base], wanted: str, file: Path) -> type[_Base]:
    classes = {name: value for name, value in names.items() if isinstance(value, type)}
    subclasses = {name: value for name, value in classes.items() if issubclass(value, base) and value is not base}
    if wanted not in subclasses:
        remedy = suggest(wanted, subclasses) if subclasses else f"Derive a class from trainbed.{base.__name__}."
        raise InputError(f"{file} has no {base.__name__.lower()} called '{wanted}'. {remedy}")
    return subclasses[wanted]


def line_of(error: BaseException, file: Path) -> int | None:
    """The last line of the file that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename == str(file):
        return error.lineno
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(file)]
    return lines[-1] if lines else None


def error_in_file(file: Path, what: str, error: BaseException) -> InputError:
    line = line_of(error, file)
    place = f"{file}:{line}" if line else file
    return InputError(f"{place}: {what} {type(error).__name__}: {error}")
