"""The ways to lay replicas and stages over sites."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

_MOST_SITES_TO_ORDER = 4


@dataclass(frozen=True)
class Layout:
    replicas: int
    span: int  # the sites that one replica's pipeline crosses
    groups: tuple[tuple[int, ...], ...]  # those sites in the stages' order, for each set of replicas
    hosts: tuple[str, ...]  # replica by replica
    shards: int = 1  # ranks a stage

    @property
    def stages(self) -> int:
        return len(self.hosts) // self.replicas // self.shards


def layouts(sites: Mapping[int, Sequence[str]], shards: int = 1) -> Iterator[Layout]:
    """All that use every host. A span of 1 is data parallelism across the WAN, and a span of all is a pipeline."""
    total = sum(map(len, sites.values())) // shards
    orders = permutations(sites) if len(sites) <= _MOST_SITES_TO_ORDER else [tuple(sites)]
    spans = [span for span in range(len(sites), 0, -1) if len(sites) % span == 0]
    groupings = dict.fromkeys(
        tuple(sorted(order[first : first + span] for first in range(0, len(order), span)))
        for order in orders
        for span in spans
    )
    for groups in groupings:
        for stages in (count for count in range(total, 0, -1) if total % count == 0):
            own = [_replicas([sites[site] for site in group], stages, shards) for group in groups]
            if all(own):
                hosts = tuple(host for replicas in own for replica in replicas for host in replica)
                yield Layout(total // stages, len(groups[0]), groups, hosts, shards)


def _replicas(sites: Sequence[Sequence[str]], stages: int, shards: int) -> list[list[str]]:
    """Each takes an equal share of every site, in whole stages. Empty if that cannot be."""
    count, spare = divmod(sum(map(len, sites)), stages * shards)
    if spare or not count or any(len(hosts) % (count * shards) for hosts in sites):
        return []
    shares = [len(hosts) // count for hosts in sites]
    return [
        [host for hosts, share in zip(sites, shares, strict=True) for host in hosts[index * share :][:share]]
        for index in range(count)
    ]
