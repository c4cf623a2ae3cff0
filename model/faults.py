"""An experiment's `events`, and the states that they take its network and hosts through."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from trainbed.core.units import format_rate, format_share, format_time
from trainbed.topologies.detours import Detours
from trainbed.topologies.network import LinkSettings, Network

FaultKind = Literal["down", "up", "rate", "delay", "loss", "slowdown"]
SETTINGS: tuple[FaultKind, ...] = ("rate", "delay", "loss")


class Fault(NamedTuple):
    """One change. The name keeps it apart from the events that a scheme hears of."""

    at: int
    kind: FaultKind
    subject: str  # a host, or a link as one of `Network.cables`
    value: float = 0

    def over(self, settings: LinkSettings) -> LinkSettings:
        change: dict[str, Any] = {self.kind: self.value}
        return replace(settings, **change)

    def describe(self) -> str:
        if self.kind in ("down", "up"):
            return f"{self.subject} goes {self.kind}"
        amount = round(self.value)
        texts = {"rate": format_rate(amount), "delay": format_time(amount), "slowdown": f"{self.value:g}x"}
        return f"{self.kind} of {self.subject} becomes {texts.get(self.kind) or format_share(self.value)}"


class Era(NamedTuple):
    """The network from one change of a link until the next."""

    cause: Fault
    routes: Detours


def eras(network: Network, faults: Iterable[Fault]) -> Iterator[Era]:
    down = frozenset[str]()
    for fault in (fault for fault in faults if fault.kind != "slowdown"):
        if fault.kind in SETTINGS:
            pairs = zip(network.links, network.cables, strict=True)
            links = (
                replace(link, settings=fault.over(link.settings)) if port.name == fault.subject else link
                for link, port in pairs
            )
            network = replace(network, links=tuple(links))
        else:
            down ^= {fault.subject}
        yield Era(fault, Detours(network, down))


def link_histories(network: Network, faults: Iterable[Fault]) -> dict[str, list[LinkSettings]]:
    """By port, the settings of each link that changes, from its first to its last."""
    histories: dict[str, list[LinkSettings]] = {}
    for fault in (fault for fault in faults if fault.kind in SETTINGS):
        port = network.port(fault.subject)
        history = histories[network.opposite(port).name] = histories.setdefault(port.name, [port.settings])
        history.append(fault.over(history[-1]))
    return histories


def lasting_cut(history: Sequence[Era], source: str, target: str) -> Fault | None:
    """The event from which nothing ever joins two hosts again."""
    cause = None
    for era in reversed(history):
        if era.routes.reaches(source, target):
            break
        cause = era.cause
    return cause


def outage_span(faults: Iterable[Fault]) -> int:
    """From the first link's going down to the last one's coming up."""
    span, times = 0, []
    for fault in (fault for fault in faults if fault.kind in ("down", "up")):
        times.append(fault.at)
        span = fault.at - times[0] if fault.kind == "up" else span
    return span


def end_of_work(slowdowns: Iterable[Fault], start: int, work: int) -> int:
    """When a host ends what would take it `work` at full speed. Times count from the run's start."""
    now, left, factor = start, float(work), 1.0
    for change in slowdowns:
        if change.at > now:
            if now + left * factor <= change.at:
                break
            now, left = change.at, left - (change.at - now) / factor
        factor = change.value
    return now + round(left * factor)
