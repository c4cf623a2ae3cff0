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
        """In gloo's order, by which a late rank's notices wait behind its own data."""
        ranks = list(sends)
        place, done = ranks.index(rank), self._after(2 * (len(ranks) - 1), ended)
        for offset in range(1, len(ranks)):
            target = ranks[(place + offset) % len(ranks)]
            self._send(rank, target, sends[rank][target], done)
            self._receive(rank, ranks[place - offset], done)

    def broadcast(self, rank: int, sends: Sends, ended: Action) -> None:
        """A rank passes the tensor on once it has all of it."""

        def pass_on() -> None:
            written = self._after(len(sends[rank]), ended)
            for target, size in sends[rank].items():
                self._send(rank, target, size, written)

        if parents := senders_to(sends, rank):
            self._receive(rank, parents[0], pass_on)
        else:
            pass_on()

    def _receive(self, rank: int, source: int, arrived: Action) -> None:
        self._senders[rank, source].send(GLOO_HEADER, partial(self._notices.offer, (source, rank), arrived))

    def _send(self, rank: int, target: int, size: int, written: Action) -> None:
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
