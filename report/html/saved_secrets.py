"""Keeps the credentials that an old result folder may hold out of what is made from it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, cast

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from trainbed.core.credentials import mask
from trainbed.core.layout import EXPERIMENT
from trainbed.core.redaction import Redactor
from trainbed.core.secret_references import Concealer, conceal
from trainbed.report.folder.settings import as_yaml, read_settings
from trainbed.report.page import Report

_DAMAGED = (YAMLError, OSError, AttributeError, KeyError, TypeError, ValueError)
_OURS = ("template", "href", "severity")  # fields that are no user's text


def without_credentials(report: Report, folder: Path) -> Report:
    """Any of its texts may quote one: a failure's reason, a point's label, a varied value, the settings."""
    redactor = Redactor(_saved_credentials(folder))
    if not redactor.forms:
        return report
    return cast(Report, _redacted(replace(report, settings=_concealed_settings(report.settings)[0]), redactor))


def holds_credentials(folder: Path) -> bool:
    return any(_saved_credentials(folder))


def _saved_credentials(folder: Path) -> Iterator[str]:
    for file in (folder / EXPERIMENT, *folder.glob(f"points/*/{EXPERIMENT}")):
        yield from _concealed_settings(read_settings(file.parent))[1]
        for profile in file.parent.glob("sources/profile-*.json"):
            concealer = Concealer()
            with suppress(*_DAMAGED):
                concealer.command(json.loads(profile.read_bytes())["command"])
            yield from concealer.values.values()


def _concealed_settings(text: str) -> tuple[str, list[str]]:
    """A saved experiment as it would be saved today, and the credentials that it held."""
    if "command" not in text:
        return text, []
    try:
        experiment = YAML(typ="safe", pure=True).load(text)
        jobs, values = conceal(experiment["jobs"])
    except _DAMAGED:
        return mask(text), []
    return as_yaml(experiment | {"jobs": jobs}) if values else text, list(values.values())


def _redacted(value: Any, redactor: Redactor) -> Any:
    if isinstance(value, str):
        return redactor(value)
    if isinstance(value, dict):
        return {key: _redacted(item, redactor) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_redacted(item, redactor) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        own = {field.name: getattr(value, field.name) for field in fields(value) if field.name not in _OURS}
        return replace(value, **_redacted(own, redactor))
    return value
