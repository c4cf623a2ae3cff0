"""From transfers to the links that they keep busy."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from trainbed.core.events import Transfer
from trainbed.core.paths import hops
from trainbed.core.scheme import Cluster, JobInfo
from trainbed.workloads.collectives import Sends, gloo_sends

Pair = tuple[int, int]  # the ranks at the sending and receiving ends of a connection
Link = tuple[str, str]
Path = tuple[str, ...]
CollectiveId = tuple[tuple[int, ...] | None, int]  # a group, and a turn among the group's collectives

TINY = 1000  # bytes. Such a message is on its way for a while, but keeps no link busy


def is_collective(transfer: Transfer) -> bool:
    return transfer.kind not in ("send", "receive")


def is_whole_job_collective(transfer: Transfer, job: JobInfo) -> bool:
    return is_collective(transfer) and len(members(transfer, job)) == len(job.hosts)


def members(collective: Transfer, job: JobInfo) -> Sequence[int]:
    return collective.group or range(len(job.hosts))


def outgoing(transfer: Transfer, job: JobInfo) -> dict[Pair, int]:
    """The connections on which a rank's send or collective puts bytes into the network, and how many."""
    sizes: Mapping[int, int] = {}
    if is_collective(transfer):
        sizes = _sends(transfer, job)[transfer.rank]
    elif transfer.kind == "send" and transfer.peer is not None:
        sizes = {transfer.peer: transfer.bytes}
    return {pair: size for peer, size in sizes.items() if size and (pair := (transfer.rank, peer)) in job.paths}


def _sends(collective: Transfer, job: JobInfo) -> Sends:
    return gloo_sends(collective.kind, collective.bytes, members(collective, job), collective.peer)


class Turns:
    """Gives a collective of one job the same name at all its ranks, which begin a group's in the same order."""

    def __init__(self) -> None:
        self._begun: Counter[tuple[int, tuple[int, ...] | None]] = Counter()
        self._open: dict[tuple[object, ...], list[int]] = defaultdict(list)

    def began(self, event: Transfer) -> CollectiveId:
        self._begun[event.rank, event.group] += 1
        self._open[_likeness(event)].append(turn := self._begun[event.rank, event.group])
        return event.group, turn

    def ended(self, event: Transfer) -> CollectiveId | None:
        """A script's may end out of order, so this is the oldest that is like it."""
        if not (turns := self._open.pop(_likeness(event), None)):
            return None
        if turns[1:]:
            self._open[_likeness(event)] = turns[1:]
        return event.group, turns[0]


def _likeness(event: Transfer) -> tuple[object, ...]:
    return event.rank, event.group, event.kind, event.bytes, event.peer


def link_times(cluster: Cluster, sizes: Mapping[Pair, float], paths: Mapping[Pair, Path]) -> dict[Link, float]:
    """Seconds for which these bytes fill each link on their way."""
    times: dict[Link, float] = defaultdict(float)
    for pair, size in sizes.items():
        for link in hops(paths[pair]):
            times[link] += 8 * size / cluster.capacities[link]
    return dict(times)


def fastest_rate(cluster: Cluster, path: Path) -> float:
    return min(cluster.capacities[link] for link in hops(path))
