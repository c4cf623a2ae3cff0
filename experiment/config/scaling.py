"""The key `scale`: the plan that runs in place of the full-size one, and what its results say of that."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Annotated, Any

from trainbed.core.errors import SettingError
from trainbed.core.findings import Finding, note
from trainbed.core.parameters import BitsPerSecond, Bytes
from trainbed.core.scheme import Scheme
from trainbed.core.units import format_rate
from trainbed.model.plan import Plan
from trainbed.model.scaling import LOWEST_RATE, largest_scale, scale_amount, scale_plan

_SCALED_UNITS = [typing.get_args(hint)[1] for hint in (Bytes, BitsPerSecond)]


def scaled(plan: Plan, scheme: type[Scheme], scale: int) -> Plan:
    slowest = min(plan.network.links, key=lambda link: link.settings.rate)
    most = largest_scale(plan.network)
    if most < scale:
        left = format_rate(slowest.settings.rate // scale)
        problem = f"it leaves {left} between {slowest.a} and {slowest.b}, and a link needs {format_rate(LOWEST_RATE)}."
        raise SettingError(("scale",), f"{problem} Use at most {most}.")
    hints = typing.get_type_hints(scheme.Parameters, include_extras=True)
    values = {name: _scale_value(value, hints.get(name), scale) for name, value in plan.scheme.parameters.items()}
    return replace(scale_plan(plan, scale), scheme=replace(plan.scheme, parameters=values))


def _scale_value(value: Any, hint: Any, scale: int) -> Any:
    """Only where its type says that it is a size or a rate."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        is_scaled = isinstance(value, int) and any(unit is mark for unit in _SCALED_UNITS for mark in inner)
        return scale_amount(value, scale) if is_scaled else _scale_value(value, inner[0], scale)
    if origin in (typing.Union, UnionType):
        by_option = (_scale_value(value, option, scale) for option in inner)
        return next((new for new in by_option if new != value), value)
    if isinstance(value, Mapping) and len(inner) == 2:
        return {key: _scale_value(item, inner[1], scale) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset) and inner:
        each: Sequence[Any] = inner if origin is tuple and Ellipsis not in inner else [inner[0]] * len(value)
        return type(value)(_scale_value(item, hint, scale) for item, hint in zip(value, each, strict=True))
    return value


def scaling_findings(full: Plan, plan: Plan) -> Iterator[Finding]:
    scale = plan.scale
    text = (
        f"`scale: {scale}` divides messages and rates by {scale}, and no time. Byte counts and rates are the scaled "
        f"ones, apart from the experiment's own keys and a pipeline's plan: multiply by {scale} for full size."
    )
    yield note("scale", text)
    changed = [name for name, value in plan.scheme.parameters.items() if value != full.scheme.parameters[name]]
    if changed:
        yield note("scale", f"The scheme's {', '.join(f'`{name}`' for name in changed)} is scaled too.")
