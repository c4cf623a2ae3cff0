"""Which scheme an experiment means, and with what parameters: the keys `scheme` and `schemes`."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, PydanticUserError, ValidationError, create_model

from trainbed.controller.schemes import BUILT_IN, installed_schemes, scheme_class, split_reference
from trainbed.core.documents import Document
from trainbed.core.errors import KeyPath, SettingError, blamed_on, suggest
from trainbed.core.scheme import Scheme
from trainbed.core.spelling import spelled
from trainbed.core.tuning import USUAL_TUNING, Tuning
from trainbed.experiment.config.schema import Experiment
from trainbed.experiment.sections.complaints import first_complaint
from trainbed.experiment.sections.fields import Section

BASE, CC = "base", "cc"  # the keys of a variant that are no parameters
_Entries = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class SchemeChoice:
    label: str
    reference: str
    kind: type[Scheme]
    values: dict[str, object]
    place: KeyPath  # to blame if the scheme refuses its parameters
    cc_entry: str | None  # the variant that names a congestion control


class _Parameters(Section):
    model_config = ConfigDict(validate_default=False, defer_build=False, protected_namespaces=())


def choose_scheme(experiment: Experiment, document: Document) -> SchemeChoice:
    """Checks every entry of `schemes`, and leaves in the experiment only the chosen one, with its defaults."""
    entries = experiment.schemes or {}
    seen: dict[str, str] = {}
    for name in entries:
        twin = seen.setdefault(_meaning(name, ("schemes", name), document), name)
        if twin != name:
            raise SettingError(("schemes", name), f"'{twin}' is the same scheme, and has an entry too. Write both so.")
        _resolve(name, ("schemes", name), entries, document)
    choice, written = _resolve(experiment.scheme, ("scheme",), entries, document)
    if choice.cc_entry:
        experiment.cc = entries[choice.cc_entry][CC]
        document.places[CC,] = document.places.get(("schemes", choice.cc_entry, CC), document.name)
    is_variant = BASE in entries.get(_entry_for(experiment.scheme, ("scheme",), entries, document) or "", {})
    experiment.scheme = choice.label if is_variant else choice.reference
    written = {BASE: choice.reference, **written} if is_variant else written
    experiment.schemes = {experiment.scheme: written}
    return choice


def _resolve(name: str, place: KeyPath, entries: _Entries, document: Document) -> tuple[SchemeChoice, dict[str, Any]]:
    """Follows `base` down to a class. Also returns the parameters as a file would give them."""
    chain: list[str] = []
    while (entry := _entry_for(name, place, entries, document)) is not None:
        if entry in chain:
            raise SettingError(place, f"'{name}' is its own base. Name a scheme such as 'gsched'.")
        chain.append(entry)
        if CC in entries[entry] and not (BASE in entries[entry] and isinstance(entries[entry][CC], str)):
            raise SettingError(
                ("schemes", entry, CC), "it belongs in a variant, as in `mine: {base: dctcp, cc: mine.c}`."
            )
        if BASE not in entries[entry]:
            break
        if entry.lower() in BUILT_IN or split_reference(entry):
            raise SettingError(("schemes", entry), "that is the name of a scheme. Give the variant a label of its own.")
        name, place = entries[entry][BASE], ("schemes", entry, BASE)
        if not isinstance(name, str):
            raise SettingError(place, "it is not a name. Write it as in 'base: gsched'.")
    reference = _meaning(name, place, document)
    kind = _class_of(reference, place, entries)
    place = ("schemes", chain[0]) if chain else place
    values, written = _parameters(kind, {entry: entries[entry] for entry in chain}, place, document)
    label = chain[0] if chain and BASE in entries[chain[0]] else reference.rpartition("/")[2]
    cc_entry = next((entry for entry in chain if CC in entries[entry]), None)
    return SchemeChoice(label, reference, kind, values, place, cc_entry), written


def _meaning(name: str, place: KeyPath, document: Document) -> str:
    """The same for a name in any case, and for a file however its path is written."""
    parts = split_reference(name)
    if parts:
        file = document.locate(parts[0], place)
        return f"{file.parent.resolve() / file.name}:{parts[1]}"
    return name.lower()


def _entry_for(name: str, place: KeyPath, entries: _Entries, document: Document) -> str | None:
    wanted = _meaning(name, place, document)
    return next((entry for entry in entries if _meaning(entry, ("schemes", entry), document) == wanted), None)


def _class_of(reference: str, place: KeyPath, entries: _Entries) -> type[Scheme]:
    labels = [name for name, entry in entries.items() if BASE in entry]
    is_name = not split_reference(reference) and not reference.endswith(".py")
    if is_name and reference not in BUILT_IN:
        installed = installed_schemes()
        if reference not in installed:
            remedy = " A variant needs a `base`, as in 'base: gsched'." if place == ("schemes", place[-1]) else ""
            choices = suggest(reference, [*BUILT_IN, *installed, *labels])
            raise SettingError(place, f"unknown scheme '{reference}'. {choices}{remedy}")
    with blamed_on(*place):
        return scheme_class(reference)


def _parameters(
    kind: type[Scheme], chain: _Entries, place: KeyPath, document: Document
) -> tuple[dict[str, object], dict[str, Any]]:
    """In the `chain`, a variant stands before its base."""
    model = _model(kind, place)
    given: dict[str, str] = {}  # the entry that sets each parameter
    data = {}
    for entry in reversed(list(chain)):
        for typed, value in chain[entry].items():
            key, path = spelled(typed, model.model_fields), ("schemes", entry, typed)
            if given.get(key) == entry and not document.is_from_command_line(path):
                raise SettingError(path, f"`{key}` is already set. Keep one of the two.")
            if typed not in (BASE, CC):
                given[key], data[key] = entry, value
    try:
        parameters = model.model_validate(data)
    except ValidationError as error:
        inner, message = first_complaint(error, data)
        raise SettingError(("schemes", given[str(inner[0])], *inner) if inner else place, message) from None
    try:
        # Through the file's own form, so that the saved experiment is the one that ran, and defaults are checked.
        written = parameters.model_dump(mode="json", exclude_none=True, warnings=False)
        return dict(model.model_validate(written)), written
    except (ValueError, TypeError, ArithmeticError):
        problem = "has a default that does not fit its type. Give times, sizes and rates as numbers, such as 0.005."
        raise SettingError(place, f"{kind.__name__}.Parameters {problem}") from None


def _model(kind: type[Scheme], place: KeyPath) -> type[_Parameters]:
    try:
        return _built_model(kind.Parameters)
    except (NameError, TypeError, PydanticUserError) as error:
        remedy = "Write each as in `limit: Seconds = 0.005`."
        raise SettingError(place, f"in {kind.__name__}.Parameters, {str(error).splitlines()[0]}. {remedy}") from None


@cache  # building one takes longer than the rest of a small experiment's checks
def _built_model(declared: type) -> type[_Parameters]:
    types = typing.get_type_hints(declared, include_extras=True)
    untyped = [name for name in dir(declared) if not name.startswith("_") and name not in types]
    if untyped or types.keys() & {BASE, CC}:
        raise TypeError(f"`{untyped[0]}` has no type" if untyped else f"`{BASE}` and `{CC}` are kept for variants")
    fields: dict[str, Any] = {name: (hint, getattr(declared, name, ...)) for name, hint in types.items()}
    for name, hint in typing.get_type_hints(Tuning, include_extras=True).items():
        fields[name] = hint, getattr(declared, name, USUAL_TUNING[name])
    return create_model("Parameters", __base__=_Parameters, **fields)
