"""From transfers to the links that they keep busy."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from trainbed.core.events import Transfer
from trainbed.core.paths import hops
from trainbed.core.scheme import Cluster, JobInfo
from trainbed.workloads.collectives import Sends, gloo_sends

Pair = tuple[int, int]  # the ranks at the sending and receiving ends of a connection
Link = tuple[str, str]
LinkNumber = int  # stands for a link where there are many look-ups, as it is quicker to hash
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
    rank = transfer.rank
    return {(rank, peer): size for peer, size in sizes.items() if size and (rank, peer) in job.paths}


def _sends(collective: Transfer, job: JobInfo) -> Sends:
    return gloo_sends(collective.kind, collective.bytes, members(collective, job), collective.peer)


class CollectiveIds:
    """Gives a collective of one job the same name at all its ranks, which begin a group's in the same order."""

    def __init__(self) -> None:
        self._begun: Counter[tuple[int, tuple[int, ...] | None]] = Counter()
        self._open: dict[tuple[object, ...], list[int]] = defaultdict(list)

    def began(self, event: Transfer) -> CollectiveId:
        self._begun[event.rank, event.group] += 1
        turn = self._begun[event.rank, event.group]
        self._open[_signature(event)].append(turn)
        return event.group, turn

    def ended(self, event: Transfer) -> CollectiveId | None:
        """A script's may end out of order, so this is the oldest that is like it."""
        turns = self._open.pop(_signature(event), None)
        if not turns:
            return None
        oldest, *others = turns
        if others:
            self._open[_signature(event)] = others
        return event.group, oldest


def _signature(event: Transfer) -> tuple[object, ...]:
    return event.rank, event.group, event.kind, event.bytes, event.peer


class Footprint:
    """The links that some connections use. Links that are alike in rate and connections are worked out once."""

    def __init__(self, cluster: Cluster, pairs: Iterable[Pair], paths: Mapping[Pair, Path]) -> None:
        users: dict[Link, list[Pair]] = defaultdict(list)
        for pair in pairs:
            for link in hops(paths[pair]):
                users[link].append(pair)
        kinds = {link: (cluster.capacities[link], tuple(used)) for link, used in users.items()}
        self._kinds = {kind: number for number, kind in enumerate(dict.fromkeys(kinds.values()))}
        self.links = list(kinds)
        self._numbers = [self._kinds[kind] for kind in kinds.values()]

    def link_times(self, sizes: Mapping[Pair, float]) -> Iterable[float]:
        """For each of its `links`."""
        return map(self._times(sizes).__getitem__, self._numbers)

    def longest_time(self, sizes: Mapping[Pair, float]) -> float:
        return max(self._times(sizes))

    def _times(self, sizes: Mapping[Pair, float]) -> list[float]:
        times = []
        for capacity, pairs in self._kinds:
            time = 0.0
            for pair in pairs:
                time += 8 * sizes[pair] / capacity
            times.append(time)
        return times


def link_times(cluster: Cluster, sizes: Mapping[Pair, float], paths: Mapping[Pair, Path]) -> dict[Link, float]:
    """Seconds for which these bytes fill each link on their way."""
    footprint = Footprint(cluster, sizes, paths)
    return dict(zip(footprint.links, footprint.link_times(sizes), strict=True))


def until_next_tick(now: float, interval: float) -> float:
    """Hosts that wait so long report at the same moments. A tick that is all but here counts as past."""
    return interval * (int(now / interval + 1e-3) + 1) - now


def fastest_rate(cluster: Cluster, path: Path) -> float:
    return min(cluster.capacities[link] for link in hops(path))
