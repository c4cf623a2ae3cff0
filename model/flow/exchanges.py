"""gloo's all-to-all and broadcast, as plain messages that each wait for their receiver's notice."""

from collections.abc import Callable, Mapping
from functools import partial

from trainbed.model.flow.agenda import Action, Agenda
from trainbed.model.flow.meetings import Meetings
from trainbed.model.flow.messages import LocalSender, Sender
from trainbed.model.flow.ring import GLOO_HEADER
from trainbed.workloads.collectives import Sends, senders_to


class Exchange:
    """Of one group. Its ranks enter collectives in the same order, so a connection's messages need no tags."""

    def __init__(self, agenda: Agenda, senders: Mapping[tuple[int, int], Sender | LocalSender]) -> None:
        self._agenda, self._senders = agenda, senders
        self._notices: Meetings[Action] = Meetings()

    def all_to_all(self, rank: int, sends: Sends, ended: Action) -> None:
        half_done = self._after(2, ended)
        self._receive(rank, sends, half_done)
        self._send(rank, sends, half_done)

    def broadcast(self, rank: int, sends: Sends, ended: Action) -> None:
        """A rank passes the tensor on once it has all of it."""
        self._receive(rank, sends, partial(self._send, rank, sends, ended))

    def _receive(self, rank: int, sends: Sends, then: Action) -> None:
        sources = senders_to(sends, rank)
        arrived = self._after(len(sources), then)
        for source in sources:
            self._senders[rank, source].send(GLOO_HEADER, partial(self._notices.offer, (source, rank), arrived))

    def _send(self, rank: int, sends: Sends, then: Action) -> None:
        written = self._after(len(sends[rank]), then)
        for target, size in sends[rank].items():
            send = partial(self._senders[rank, target].send, size + 2 * GLOO_HEADER, written=written)
            self._notices.take((rank, target), send)

    def _after(self, count: int, then: Action) -> Callable[[], None]:
        """Call the result that many times."""
        if not count:
            self._agenda.call_later(0, then)

        def one_more() -> None:
            nonlocal count
            count -= 1
            if not count:
                then()

        return one_more
