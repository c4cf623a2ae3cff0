"""What `tc`, `ip link` and `ifconfig` commands would make of a cable. They are read here, and never run.

Whatever in them bears on timing becomes a link setting, or is refused.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from trainbed.core.errors import InputError
from trainbed.core.units import MILLISECOND, SECOND, format_rate, format_size, format_time
from trainbed.topologies.files.listing import clipped
from trainbed.topologies.network import LinkSettings

LINUX_QUEUE_PACKETS = 1000  # netem's default limit, and a veth's txqueuelen
# A token bucket needs about this much to reach its rate on a real clock. A larger one is meant to be felt.
_USUAL_BURST_BYTES, _USUAL_BURST_TIME = 32_768, 10 * MILLISECOND

_QUANTITY = re.compile(r"(?P<number>(?:[0-9]{1,20}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?)(?P<unit>[a-z%]*)")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# As tc reads them: `mbps` is megabytes a second, a size's k is 1024, and a bare time is in microseconds.
_RATES = {"": 1} | {
    prefix + unit: factor * bits for prefix, factor in _PREFIXES.items() for unit, bits in (("bit", 1), ("bps", 8))
}
_SIZES = {"": 1, "b": 1} | {
    prefix + unit: factor // divisor
    for prefix, factor in (("k", 2**10), ("m", 2**20), ("g", 2**30))
    for unit, divisor in (("", 1), ("b", 1), ("bit", 8))
}
_TIMES = {"": 10**3} | {
    prefix + unit: factor
    for prefix, factor in (("", 10**9), ("m", 10**6), ("u", 10**3), ("n", 1))
    for unit in ("s", "sec", "secs")
}
_COUNTS, _PERCENTAGES = {"": 1}, {"": 1, "%": 1}

_COMMAND = re.compile(r"(?<![\w.-])(?:tc\s+(?:-\S+\s+)*[qcf]\w*|ip\s+(?:-\S+\s+)*l(?:ink?)?|ifconfig)\s[^;&|\n]*")
_SHELL_MARKS = re.compile(r"""['"]|\\\n|(?<!\S)[12]?>+ ?\S+""")  # quotes, continued lines and redirections
_UNREADABLE = re.compile(
    r"\b(?:tools\s+netem\s+set|tcset|wondershaper|tc\s+-b(?:atch)?|ip\s+r\w*\s.{0,200}(?:mtu|advmss|initcwnd|congctl))\b"
)
_READ_ONLY = ("show", "list", "ls", "get")
_TCP_SYSCTL = re.compile(r"net[./](?:ipv4[./]tcp_\w+|core[./](?:[rw]mem_\w+|default_qdisc))")


class Command(NamedTuple):
    interface: str
    words: list[str]
    place: str


def timing_commands(script: str, place: str) -> Iterator[Command]:
    """Those of a line of shell that change how an interface sends."""
    if unreadable := _UNREADABLE.search(script):
        remedy = "Remove it, or write it with `tc qdisc` or `ip link`."
        raise InputError(f"{place}: `{clipped(unreadable[0])}` bears on timing, and cannot be read. {remedy}")
    for match in _COMMAND.finditer(_SHELL_MARKS.sub("", script)):
        words = match[0].split()
        if words[0] == "tc":
            is_change = "dev" in words[:-1] and not set(_READ_ONLY) & set(words)
        else:
            is_change = bool({"mtu", "txqueuelen", "txqlen", "qlen"} & set(words))
        if is_change:
            before = next((word for word in ("dev", "set") if word in words[:-1]), words[0])
            yield Command(words[words.index(before) + 1], words, place)


def tcp_sysctls(text: str) -> list[str]:
    return _TCP_SYSCTL.findall(text)


@dataclass
class End:
    """One end of a cable, as the commands so far have left it. It shapes what leaves through it."""

    mtu: int | None = None
    queue_length: int = LINUX_QUEUE_PACKETS
    stages: dict[str, dict[str, str]] = field(default_factory=dict)  # by the kind of qdisc, from the root down

    def apply(self, command: Command) -> None:
        try:
            if command.words[0] == "tc":
                self._apply_tc(command.words)
            else:
                self._apply_ip(command.words)
        except ValueError as error:
            problem = f"`{clipped(' '.join(command.words))}` cannot be honoured: {error}"
            raise InputError(f"{command.place}: {problem}") from None

    def settings(self) -> dict[str, str]:
        """The innermost queue is the one that fills, so its limit is the buffer."""
        found: dict[str, str] = {}
        for stage in self.stages.values():
            found |= stage
        if self.stages and not self.has_own_limit:
            found["buffer"] = f"{LINUX_QUEUE_PACKETS if 'netem' in self.stages else self.queue_length} packets"
        return found

    @property
    def has_own_limit(self) -> bool:
        return bool(self.stages) and "buffer" in next(reversed(self.stages.values()))

    def _apply_ip(self, words: list[str]) -> None:
        for key, value in pairwise(words):
            if key == "mtu":
                self.mtu = int(_amount(value, _COUNTS))
            elif key in ("txqueuelen", "txqlen", "qlen"):
                self.queue_length = int(_amount(value, _COUNTS))

    def _apply_tc(self, words: list[str]) -> None:
        _, what, *rest = (word for word in words if not word.startswith("-") or word[1:2].isdecimal())
        is_qdisc = what.startswith("q")  # tc takes any abbreviation
        if what.startswith("f"):
            raise ValueError("a link treats all its traffic alike, apart from the scheme's queues. Remove the filter.")
        verb, *rest = rest
        is_root = "root" in rest
        if verb in ("del", "delete") and is_qdisc and is_root:
            self.stages.clear()
            return
        kind, *options = _after_location(rest) or [""]
        if verb not in ("add", "replace", "change") or kind not in _READERS:
            raise ValueError(
                f"Trainbed reads the adding and changing of {', '.join(_READERS)}. Use those, or remove it."
            )
        if is_qdisc and is_root and verb == "replace":
            self.stages.clear()
        is_second_root = is_qdisc and is_root and self.stages
        if verb == "add" and (self.stages.get(kind) or is_second_root):
            raise ValueError("the interface has such a qdisc or class already, and a link has one queue. Keep one.")
        if is_qdisc and kind in ("htb", "hfsc"):  # its class has the rate
            if "default" not in options:
                raise ValueError("it shapes only what filters pick. Give it a `default` class.")
            self.stages[kind] = {}
            return
        stage = _READERS[kind](options)
        if "rate" in stage and any("rate" in other for name, other in self.stages.items() if name != kind):
            raise ValueError("another qdisc of the interface sets a rate already. Keep one.")
        self.stages[kind] = stage


def cable_settings(ends: tuple[End, End], place: str, inherited: LinkSettings) -> dict[str, str]:
    """Refuses ends that differ. Linux's default queue gives way to a `buffer` in the experiment."""
    first, second = (end.settings() for end in ends)
    for key in first | second:
        here, there = first.get(key, "not set"), second.get(key, "not set")
        if here != there:
            remedy = "Both directions of a link are alike in Trainbed: give both ends the same."
            raise InputError(f"{place}: the {key} is {here} at one end and {there} at the other. {remedy}")
    if not any(end.has_own_limit for end in ends) and (inherited.buffer or inherited.buffer_packets):
        first.pop("buffer", None)
    return first


def _after_location(words: list[str]) -> list[str]:
    while words and words[0] in ("root", "dev", "parent", "handle", "classid"):
        words = words[1 if words[0] == "root" else 2 :]
    return words


def _amount(word: str, units: dict[str, int]) -> Decimal:
    match = _QUANTITY.fullmatch(word.lower())
    if not match or match["unit"] not in units:
        raise ValueError(f"'{clipped(word)}' is not an amount that tc takes there. Correct it.")
    return Decimal(match["number"]) * units[match["unit"]]


def _options(words: list[str], **most_values: int) -> dict[str, list[str]]:
    """Each option with the values after it. Any other word is a setting that a link does not have."""
    found: dict[str, list[str]] = {}
    key = ""
    for word in words:
        if word in most_values:
            key = word
            found[key] = []
        elif key and len(found[key]) < most_values[key] and not word[0].isalpha():
            found[key].append(word)
        else:
            raise ValueError(f"Trainbed's links have nothing like '{clipped(word)}' there. Remove it.")
    for key, values in found.items():
        if most_values[key] and not values:
            raise ValueError(f"`{key}` has no value. Give it one.")
    return found


def _first(options: dict[str, list[str]], key: str, units: dict[str, int]) -> int:
    if key not in options:
        raise ValueError(f"`{key}` is missing. Add it.")
    return round(_amount(options[key][0], units))


def _netem(words: list[str]) -> dict[str, str]:
    plain = ["delay" if word == "latency" else word for word in words if word != "random"]
    options = _options(plain, delay=2, loss=1, rate=1, limit=1)
    stage = {}
    for key, word in zip(("delay", "jitter"), options.get("delay", ()), strict=False):
        stage[key] = format_time(round(_amount(word, _TIMES)))
    if "loss" in options:
        stage["loss"] = f"{_amount(options['loss'][0], _PERCENTAGES).normalize():f}%"
    if "rate" in options:
        stage["rate"] = format_rate(_first(options, "rate", _RATES))
    if "limit" in options:
        stage["buffer"] = f"{_first(options, 'limit', _COUNTS)} packets"
    return stage


def _htb(words: list[str]) -> dict[str, str]:
    options = _options(words, rate=1, ceil=1, burst=1, cburst=1, quantum=1, prio=1)
    rate = _first(options, "rate", _RATES)
    if "cburst" in options:  # `burst` is spent no faster than the ceiling allows
        _check_burst(_first(options, "cburst", _SIZES), rate)
    if "ceil" in options and _first(options, "ceil", _RATES) != rate:
        raise ValueError("a link has one rate. Make `ceil` the same as `rate`.")
    return {"rate": format_rate(rate)}


def _hfsc(words: list[str]) -> dict[str, str]:
    match words:
        case ["sc", "rate", rate, "ul", "rate", limit] if rate == limit:
            return {"rate": format_rate(round(_amount(rate, _RATES)))}
    raise ValueError("a link has one rate. Write it as in 'sc rate 10mbit ul rate 10mbit'.")


def _tbf(words: list[str]) -> dict[str, str]:
    plain = ["burst" if word in ("buffer", "maxburst") else word for word in words]
    options = _options(plain, rate=1, burst=1, latency=1, limit=1)
    rate, burst = _first(options, "rate", _RATES), _first(options, "burst", _SIZES)
    _check_burst(burst, rate)
    if "limit" in options:
        buffer = _first(options, "limit", _SIZES)
    else:
        buffer = rate * _first(options, "latency", _TIMES) // (8 * SECOND) + burst
    return {"rate": format_rate(rate), "buffer": format_size(buffer)}


def _check_burst(burst: int, rate: int) -> None:
    most = max(_USUAL_BURST_BYTES, rate * _USUAL_BURST_TIME // (8 * SECOND))
    if burst > most:
        raise ValueError(f"a link never sends faster than its rate. Use a burst of at most {most} bytes.")


def _red(words: list[str]) -> dict[str, str]:
    options = _options(words, limit=1, min=1, max=1, avpkt=1, burst=1, bandwidth=1, probability=1, ecn=0)
    if "ecn" not in options:
        raise ValueError("queues here mark early, but drop only when full. Turn on ECN, or remove RED.")
    if options.get("probability") not in (["1"], ["1.0"]):
        raise ValueError("queues here mark every packet above a threshold. Use 'probability 1', or remove RED.")
    return {"ecn": format_size(_first(options, "min", _SIZES)), "buffer": format_size(_first(options, "limit", _SIZES))}


def _pfifo(words: list[str]) -> dict[str, str]:
    return {"buffer": f"{_first(_options(words, limit=1), 'limit', _COUNTS)} packets"}


def _bfifo(words: list[str]) -> dict[str, str]:
    return {"buffer": format_size(_first(_options(words, limit=1), "limit", _SIZES))}


_READERS = {"netem": _netem, "htb": _htb, "hfsc": _hfsc, "tbf": _tbf, "red": _red, "pfifo": _pfifo, "bfifo": _bfifo}
