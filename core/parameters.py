"""The types of a scheme's parameters that have units. A file says `5ms`, and the scheme gets 0.005."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from trainbed.core import units


@dataclass(frozen=True)
class _Unit:
    parse: Callable[[object], float]
    show: Callable[[Any], str]

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        from pydantic_core import core_schema  # only where files are read, and never in the guest

        shown = core_schema.plain_serializer_function_ser_schema(self.show)
        return core_schema.no_info_before_validator_function(self.parse, handler(source), serialization=shown)


def _show_seconds(seconds: object) -> str:
    if not isinstance(seconds, int | float):  # a default may be text, which multiplying would repeat
        raise TypeError(f"{seconds!r} is no number")
    return units.format_time(round(seconds * units.SECOND))


Seconds = Annotated[float, _Unit(lambda text: units.parse_time(text) / units.SECOND, _show_seconds)]
Bytes = Annotated[int, _Unit(units.parse_size, units.format_size)]
BitsPerSecond = Annotated[int, _Unit(units.parse_rate, units.format_rate)]
