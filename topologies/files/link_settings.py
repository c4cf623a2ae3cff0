"""What files call a link's settings, and whether a value is one, by the units of `core`."""

from trainbed.core.units import parse_rate, parse_share, parse_size, parse_time
from trainbed.topologies.files.listing import SETTINGS

SETTING_NAMES = {
    **{key: key for key in SETTINGS},
    **dict.fromkeys(("bandwidth", "bw", "speed", "capacity"), "rate"),
    "latency": "delay",
}
_PARSERS = {"rate": parse_rate, "delay": parse_time, "jitter": parse_time, "loss": parse_share}


def value_problem(key: str, value: str) -> str | None:
    """Why it is not a number with a unit of this setting."""
    try:
        _PARSERS.get(key, parse_size)(value)
    except ValueError as error:
        return str(error)
    return None
