"""The connections of background flows between two ranks, as the agent at one end keeps them."""

from trainbed.core.events import FlowCounters
from trainbed.hostagent.tcp.sockets import PeerSockets, RankSocket, TcpInfo
from trainbed.system.messages import Connection

_NOTHING = TcpInfo._make([0] * len(TcpInfo._fields))


class FlowSockets(PeerSockets):
    """They come and go. `sockets` has both those that send flows to the peer, and those that acknowledge the peer's."""

    def __init__(self, connection: Connection) -> None:
        super().__init__([])
        self._connection = connection
        self.senders: dict[int, RankSocket] = {}  # by the flow's number
        self._closed = _NOTHING  # the totals of the senders that are gone

    @property
    def connection(self) -> Connection:
        return self._connection

    def add(self, item: RankSocket, number: int | None) -> None:
        self.sockets.append(item)
        if number is not None:
            self.senders[number] = item

    def remove(self, connection: Connection) -> RankSocket:
        item = next(item for item in self.sockets if item.connection == connection)
        self.sockets.remove(item)
        number = next((number for number, sender in self.senders.items() if sender is item), None)
        if number is not None:
            last = _payload_info(self.senders.pop(number))
            self._closed = last.plus(self._closed)._replace(
                window_segments=0, unacked_segments=0, round_trip_us=last.round_trip_us
            )
        return item

    def info(self) -> TcpInfo:
        """Windows are those of the flows in progress. Without any, the round trip is the last one's."""
        total = self._closed._replace(round_trip_us=0) if self.senders else self._closed
        for item in self.senders.values():
            total = _payload_info(item).plus(total)
        return total

    def bytes_waiting(self) -> int:
        return sum(item.bytes_waiting() for item in self.senders.values())

    def flows(self) -> tuple[FlowCounters, ...]:
        return tuple(
            FlowCounters(number, item.queue, item.info().bytes_sent_once) for number, item in self.senders.items()
        )


def _payload_info(sender: RankSocket) -> TcpInfo:
    """Linux counts the SYN as an acknowledged byte."""
    info = sender.info()
    return info._replace(bytes_acked=info.bytes_acked - 1)
