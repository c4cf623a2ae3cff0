"""Enforces the rate rules of GNN jobs, beside whatever scheme the experiment has."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainbed.controller.schemes.dgtp.flow_shares import FlowShares
from trainbed.controller.schemes.dgtp.paced_flows import Connection, PacedFlows
from trainbed.core.decisions import Decision, Hold, Release, SetPacing, SetTimer
from trainbed.core.events import Event, IterationEnded, Timer, TransferBegan, TransferEnded
from trainbed.core.scheme import HOOKS, Cluster, Half, HostHalf, Scheme, answer, listens, make_half

_DUE = object()  # the tag of our own timer
_NEEDED_EVENTS = TransferBegan, TransferEnded, IterationEnded, Timer
_GATHERING = 0.1  # control delays. All that is heard in so long is answered at once
_NOTABLE = 0.004  # a smaller change of a rate is not worth an order


def with_rules(scheme: type[Scheme], rules: Mapping[str, str]) -> type[Scheme]:
    """`rules` are by job. The scheme hears and decides as ever, but that it cannot pace those jobs."""

    def wrapped(wrapper: type[_Wrapper], inner: type[Half], heard: Iterable[type], **more: object) -> Any:
        # Only an event that has a hook is reported, so the wrapper has no more hooks than it needs.
        events = {*heard, *(event for event in HOOKS if listens(inner, event))}
        hooks = {HOOKS[event]: wrapper.handle for event in events}
        return type(inner.__name__, (wrapper,), {"inner": inner, "scheme": scheme, "rules": rules, **hooks, **more})

    host_half = scheme.host_half and wrapped(_HostWrapper, scheme.host_half, ())
    kind: type[Scheme] = wrapped(_Enforcer, scheme, _NEEDED_EVENTS, host_half=host_half, Parameters=scheme.Parameters)
    return kind


class _Wrapper(Half):
    inner: type[Half]
    scheme: type[Scheme]
    rules: Mapping[str, str]

    def __init__(self, cluster: Cluster, *host: str) -> None:
        super().__init__(cluster, *host)
        self._half = make_half(self.inner, self.scheme, vars(self.parameters), cluster, *host)

    def prepare(self) -> Iterator[Decision]:
        return self.handle(None)

    def handle(self, event: Event | None) -> Iterator[Decision]:
        for decision in answer(self._half, event):
            if not (isinstance(decision, SetPacing) and decision.job in self.rules):
                yield decision


class _HostWrapper(_Wrapper, HostHalf):
    pass


class _Enforcer(_Wrapper, Scheme):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._flows = PacedFlows(cluster, self.rules)
        self._shares = FlowShares(cluster, self.rules)
        self._slowed: set[Connection] = set()
        self._is_due = False

    def prepare(self) -> Iterator[Decision]:
        yield from super().prepare()
        yield from (self._order(connection, connection.fastest) for connection in self._flows.connections)

    def handle(self, event: Event | None) -> Iterator[Decision]:
        if isinstance(event, Timer) and event.tag is _DUE:
            self._is_due = False
            yield from self._give_rates(event.time + self.cluster.control_delay)
            return
        for decision in super().handle(event):
            if isinstance(decision, Hold | Release):
                self._flows.set_held(decision.job, isinstance(decision, Hold), event.time if event else 0)
            yield decision
        if isinstance(event, TransferBegan | TransferEnded | IterationEnded):
            self._flows.observe(event)
        if self._flows.have_changed and not self._is_due:
            self._is_due = True
            yield SetTimer(max(_GATHERING * self.cluster.control_delay, 1e-9), _DUE)

    def _give_rates(self, acts_at: float) -> Iterator[Decision]:
        active = self._flows.active_at(acts_at)
        rates = dict(zip(active, self._shares.rates(active), strict=True))
        # The next flow begins before the controller hears of it. Until then, TCP shares the NICs.
        idle = sorted(self._slowed.difference(rates), key=lambda connection: connection.key)
        for connection, rate in (rates | {connection: connection.fastest for connection in idle}).items():
            if abs(rate - connection.rate) > _NOTABLE * rate:
                yield self._order(connection, rate)
        self._slowed = set(rates)

    def _order(self, connection: Connection, rate: float) -> SetPacing:
        connection.rate = rate
        job, source, target = connection.key
        return SetPacing(job, round(rate), source, target)
