"""Choosing paths, so that connections share as little as they can."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from trainbed.controller.schemes.traffic import Link, Pair, Path
from trainbed.core.decisions import SetPath
from trainbed.core.paths import hops
from trainbed.core.scheme import Cluster

_WORTHWHILE = 1e-9


class PathChooser:
    """Knows each connection's path, and the load that those it has placed put on each link."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.paths = {name: dict(job.paths) for name, job in cluster.jobs.items()}
        self._installed = {name: dict(job.paths) for name, job in cluster.jobs.items()}
        self._rates: dict[tuple[str, Pair], float] = {}
        self._loads: dict[Link, float] = defaultdict(float)

    def place(self, job: str, rates: Mapping[Pair, float]) -> bool:
        """Puts each connection, largest first, where its fullest link is least full. Says whether any moved."""
        moved = False
        for pair, rate in sorted(rates.items(), key=lambda item: -item[1]):
            self._set_rate(job, pair, 0)
            now = self.paths[job][pair]
            costs = {path: self._cost(path, rate) for path in (now, *self._cluster.paths(now[0], now[-1]))}
            self.paths[job][pair] = min(costs, key=costs.__getitem__)
            moved |= self.paths[job][pair] != now
            self._set_rate(job, pair, rate)
        return moved

    def improve(self, rounds: int = 4) -> None:
        """Lets every connection choose again, now that it can see those which came after it."""
        for _ in range(rounds):
            moves = [self.place(job, {pair: rate}) for (job, pair), rate in list(self._rates.items()) if rate]
            if not any(moves):
                return

    def remove(self, job: str) -> None:
        for pair in self.paths[job]:
            self._set_rate(job, pair, 0)

    def changes(self) -> Iterator[SetPath]:
        for job, paths in self.paths.items():
            for pair, path in paths.items():
                if path != self._installed[job][pair]:
                    self._installed[job][pair] = path
                    yield SetPath(job, *pair, path)

    def _set_rate(self, job: str, pair: Pair, rate: float) -> None:
        for link in hops(self.paths[job][pair]):
            self._loads[link] += rate - self._rates.get((job, pair), 0)
        self._rates[job, pair] = rate

    def _cost(self, path: Path, rate: float) -> list[float]:
        """Rounded, so that the dust of adding and removing loads never moves a connection."""
        fills = ((self._loads[link] + rate) / self._cluster.capacities[link] for link in hops(path))
        return sorted((round(fill / _WORTHWHILE) for fill in fills), reverse=True)
