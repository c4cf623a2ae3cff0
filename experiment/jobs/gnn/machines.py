"""The hosts as the planner sees them: what each still has free, and the ways between them."""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from statistics import fmean

from trainbed.core.units import SECOND
from trainbed.experiment.jobs.context import Context
from trainbed.experiment.sections.topology import HostSection
from trainbed.schedulers.gnn.problem import Machine, Resources, Way
from trainbed.topologies.network import LinkSettings, Port
from trainbed.topologies.routes import Routes

USUAL_HOST = Resources(cpus=32, gpus=4, memory=256 * 10**9)


class Machines:
    """Jobs take from it in the file's order, and keep what they took for the whole run."""

    def __init__(self, context: Context) -> None:
        self.network = context.network
        self._sections = context.hosts
        self._free = context.free

    def section(self, host: str) -> HostSection:
        return self._sections.get(host) or HostSection()

    def whole(self, host: str) -> Resources:
        given = {key: getattr(self.section(host), key) for key in Resources._fields}
        return USUAL_HOST._replace(**{key: value for key, value in given.items() if value is not None})

    def card(self, host: str) -> LinkSettings:
        """The planners know one card a host, so they are given its slowest."""
        return min((port.settings for port in self.network.nics(host)), key=lambda link: link.rate)

    def machine(self, host: str) -> Machine:
        return Machine(host, self.card(host).goodput, self._free.get(host, self.whole(host)))

    def take(self, host: str, used: Resources) -> None:
        self._free[host] = Resources(*(free - taken for free, taken in zip(self.machine(host).free, used, strict=True)))

    def between(self, hosts: Sequence[str]) -> tuple[tuple[float, ...], dict[tuple[int, int], Way]]:
        """The rates of the links between switches, and each pair's way over them, averaged over its equal paths."""
        routes = Routes(self.network)
        numbers: dict[Port, int] = {}
        ways = {}
        for (a, source), (b, target) in permutations(enumerate(hosts), 2):
            paths = [routes.ports_on(path) for path in routes.paths(source, target)]
            uses = Counter(numbers.setdefault(port, len(numbers)) for path in paths for port in path[1:-1])
            delay = fmean(sum(port.settings.delay for port in path) for path in paths) / SECOND
            ways[a, b] = Way(delay, tuple((link, count / len(paths)) for link, count in uses.items()))
        return tuple(port.settings.goodput for port in numbers), ways
