"""Feeds events to one half of a scheme, keeps its timers, and hands its other decisions on."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from trainbed.core.decision_checks import check_decision
from trainbed.core.decisions import Decision, HostDecision, ReadCounters, Send, SetThreshold, SetTimer, SwitchDecision
from trainbed.core.errors import RunError
from trainbed.core.events import Counters, Event, Message, Timer
from trainbed.core.layout import DECISIONS
from trainbed.core.scheme import Half, HostHalf, consult
from trainbed.core.units import SECOND, format_seconds
from trainbed.system.messages import Observed, Rows

_LARGEST_BODY = 200_000
_OwnDecision = SetTimer | ReadCounters | Send  # which the driver carries out itself


class Timers(Protocol):
    """A run's event loop, or the model's clock."""

    def now(self) -> int: ...

    def call_at(self, time: int, action: Callable[[], object], /) -> None: ...

    def call_later(self, delay: int, action: Callable[[], object], /) -> None: ...


class Inbox(Protocol):
    def post(self, message: object, /) -> None: ...


class Post(Protocol):
    @property
    def supervisor(self) -> Inbox: ...

    @property
    def controller(self) -> Inbox: ...

    @property
    def agents(self) -> Mapping[str, Inbox]: ...


def _cells(decision: Decision) -> list[object]:
    """What a decision applies to, and the one field that is then left: its value."""
    fields = dict(vars(decision))
    scope = [fields.pop(name, None) for name in ("job", "source", "target", "port", "queue")]
    value = next(iter(fields.values()), None)
    return [*scope, " ".join(value) if isinstance(value, tuple | list) else value]


class SchemeDriver:
    def __init__(
        self,
        half: Half,
        loop: Timers,
        mail: Post,
        queues: int,
        ecn: bool,
        apply: Callable[[HostDecision | SwitchDecision], None],
        read_counters: Callable[[], None],
    ) -> None:
        self._half, self._loop, self._queues, self._ecn = half, loop, queues, ecn
        self._mail, self._apply, self._read_counters = mail, apply, read_counters
        self._host = half.host if isinstance(half, HostHalf) else None
        self._origin: int | None = None
        self._until_start: list[_OwnDecision] = []
        self.stopped = False

    @property
    def started(self) -> bool:
        return self._origin is not None

    def elapsed_ns(self) -> int:
        return 0 if self._origin is None else self._loop.now() - self._origin

    def prepare(self) -> None:
        ecn_scale = self._half.parameters.ecn_scale
        if self._host is None and self._ecn and ecn_scale != 1:
            for name, port in self._half.cluster.ports.items():
                self._apply(SetThreshold(port.threshold(ecn_scale), port=name))
        self._carry_out(consult(self._half, None))

    def start(self, origin: int) -> None:
        self._origin = origin
        self._loop.call_at(origin, lambda: self._carry_out(list(self._until_start)))

    def deliver(self, event: Event) -> None:
        if not self.stopped:
            self._carry_out(consult(self._half, event))

    def deliver_counters(self, counters: Callable[[float], Counters], after: int = 0) -> None:
        """Read the counters now, and deliver them once their message has travelled."""
        event = counters(self.elapsed_ns() / SECOND)
        self._loop.call_later(after, lambda: self.deliver(event))

    def tell_controller(self, event: Event) -> None:
        self._mail.controller.post(Observed(event, self._arrival()))

    def record(self, decision: Decision) -> None:
        row = format_seconds(self.elapsed_ns()), self._host or "controller", repr(decision)
        self._mail.supervisor.post(Rows(DECISIONS, [(*row, type(decision).__name__, *_cells(decision))]))

    def _carry_out(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            check_decision(decision, self._half.cluster, self._queues, self._ecn)
            if not isinstance(decision, _OwnDecision):
                self._apply(decision)
            elif not self.started:
                self._until_start.append(decision)
            elif isinstance(decision, SetTimer):
                self._loop.call_later(round(decision.delay * SECOND), partial(self._ring, decision))
            elif isinstance(decision, Send):
                self._send(decision)
            else:
                self._read_counters()

    def _send(self, decision: Send) -> None:
        if (decision.host is None) == (self._host is None):
            raise RunError(f"the scheme decided {decision}, but only the controller half names a host, and it must.")
        try:
            size = len(pickle.dumps(decision.body))
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise RunError(f"the scheme decided {decision}, but a message must be plain data: {error}.") from None
        if size > _LARGEST_BODY:
            raise RunError(f"the scheme sent a message of {size} bytes. Send at most {_LARGEST_BODY} at a time.")
        mailbox = self._mail.controller if decision.host is None else self._mail.agents[decision.host]
        mailbox.post(Observed(Message(self.elapsed_ns() / SECOND, self._host, decision.body), self._arrival()))

    def _arrival(self) -> int:
        return self._loop.now() + round(self._half.cluster.control_delay * SECOND)

    def _ring(self, timer: SetTimer) -> None:
        self.deliver(Timer(self.elapsed_ns() / SECOND, timer.tag))
