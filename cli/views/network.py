"""A network drawn as text: each switch, from the top tier down, with the cables that fan out from it."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from trainbed.core.units import format_rate, format_share, format_time
from trainbed.topologies.files.tidying import tiers
from trainbed.topologies.network import Network

_WIDTH = 56  # of a list of neighbours


def draw_network(network: Network, own_names: Mapping[str, str]) -> str:
    def label(node: str) -> str:
        own = own_names.get(node, node)
        return node if own == node else f"{node} ({own})"

    rows = list(_rows(network, {node: label(node) for node in (*network.hosts, *network.switches)}))
    widths = [max(len(row[column]) for row in rows if row[1]) for column in range(3)]
    lines = (
        f"{switch.ljust(widths[0])} {branch} {peers.ljust(widths[2])}  {settings}".rstrip()
        for switch, branch, peers, settings in rows
    )
    return "\n".join(["The network, with each cable drawn once:", *lines, ""])


def _rows(network: Network, labels: Mapping[str, str]) -> Iterator[tuple[str, str, str, str]]:
    neighbours = {node: [port.peer for port in ports.values()] for node, ports in network.ports.items()}
    levels = tiers(neighbours, network.hosts)
    rank = {node: index for index, node in enumerate(node for level in reversed(levels) for node in level)}
    fans: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for link in network.links:
        upper, lower = sorted((link.a, link.b), key=rank.__getitem__)
        s = link.settings
        settings = f"{format_rate(s.rate)}, {format_time(s.delay)}"
        if s.loss:
            settings += f", loss {format_share(s.loss)}"
        fans[upper][settings][lower] += 1
    for height, level in reversed(list(enumerate(levels))[1:]):
        if len(levels) > 2:
            yield f"Switches {height} {'hop' if height == 1 else 'hops'} from a host", "", "", ""
        for switch in level:
            groups = list(fans[switch].items())
            if not groups:
                yield f"  {labels[switch]}", "   ", "its cables are drawn above", ""
            for index, (settings, peers) in enumerate(groups):
                is_last = index == len(groups) - 1
                branch = ("───" if is_last else "─┬─") if index == 0 else (" └─" if is_last else " ├─")
                names = [f"{labels[peer]} x{count}" if count > 1 else labels[peer] for peer, count in peers.items()]
                first, *more = _wrapped(names)
                yield f"  {labels[switch]}" if index == 0 else "", branch, first, settings
                yield from (("", "   " if is_last else " │ ", line, "") for line in more)


def _wrapped(names: list[str]) -> list[str]:
    """No name is broken."""
    text = ", ".join(name.replace(" ", "\0") for name in names)
    lines = textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
