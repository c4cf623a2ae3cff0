"""Replaces the credentials of `command` jobs with references to environment variables, and back."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainbed.core.credentials import MASK, REFERENCE, find_in_command, find_in_text, is_credential, variable_name

# Before a reference's name, this gives a point its value without setting a variable that a script might read.
HANDED_OVER = "TRAINBED_SECRET_"


class Concealer:
    """Gives each credential a name of its own. `values` has them by name."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.values: dict[str, str] = {}
        self._taken = set(taken)

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """A value goes whole, so that setting the variable as the job had it is all that a repeat needs."""
        concealed = dict(variables)
        for name, value in variables.items():
            found = find_in_text(value, name)
            if REFERENCE.search(value):
                concealed[name] = self.command([value])[0]
            elif found or is_credential(name, value, is_variable=True):
                is_usable = name.isascii() and name.isidentifier()
                concealed[name] = self._refer(name if is_usable else variable_name(name), value)
        return concealed

    def command(self, words: Sequence[str]) -> list[str]:
        concealed = []
        for word, credentials in zip(words, find_in_command(words), strict=True):
            text, position = "", 0
            for start, end, name in credentials:
                text += word[position:start] + self._refer(name, word[start:end])
                position = end
            concealed.append(text + word[position:])
        return concealed

    def _refer(self, wanted: str, value: str) -> str:
        names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self._taken and self.values.get(name, value) == value)
        self.values[name] = value
        return f"${{secret:{name}}}"

    def repeats(self, text: str) -> str:
        """A credential that is known from one place may stand in another where nothing gives it away."""
        for name, value in self.values.items():
            repeat, reference = re.compile(rf"(?<![\w./-]){re.escape(value)}(?![\w./-])"), f"${{secret:{name}}}"
            pieces = re.split(r"(\$\{secret:\w+\})", text)
            text = "".join(piece if REFERENCE.fullmatch(piece) else repeat.sub(reference, piece) for piece in pieces)
        return text


def conceal(jobs: Sequence[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """The entries of `jobs` with references in place of their credentials, and those by name."""
    concealed = [dict(job) for job in jobs]
    scripts = [job for job in concealed if job.get("kind") == "command"]
    concealer = Concealer(name for job in scripts for name in references(job["command"], job.get("env")))
    with_variables = [job for job in scripts if job.get("env")]
    for job in with_variables:  # first, so that they keep their own names
        job["env"] = concealer.variables(job["env"])
    for job in scripts:
        job["command"] = concealer.command(job["command"])
    for job in scripts:
        job["command"] = [concealer.repeats(word) for word in job["command"]]
    for job in with_variables:
        job["env"] = {name: concealer.repeats(value) for name, value in job["env"].items()}
    return concealed, concealer.values


def masked_command(words: Sequence[str]) -> tuple[str, ...]:
    """For a command that is only shown or compared, and never run."""
    return tuple(REFERENCE.sub(MASK, word) for word in Concealer().command(words))


def references(command: Sequence[str], variables: Mapping[str, str] | None) -> list[str]:
    texts = (*(variables or {}).values(), *command)
    return list(dict.fromkeys(name for text in texts for name in REFERENCE.findall(text)))


def from_environment(names: Iterable[str]) -> dict[str, str]:
    """Those that are set."""
    values = {name: os.environ.get(HANDED_OVER + name) or os.environ.get(name) for name in names}
    return {name: value for name, value in values.items() if value}


def reveal(text: str, values: Mapping[str, str]) -> str:
    return REFERENCE.sub(lambda reference: values[reference[1]], text)
