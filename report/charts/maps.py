"""A network, with the load on each link."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trainbed.report.charts.style import CHARACTER_WIDTH, COLOURS, GREY, Spec, layer, number, parameters

_LOADS = ["#fec44f", "#fd8d3c", "#e8351f", "#b00044"]  # all show on white and on black
_MANY_ARMS = 300


class Node(NamedTuple):
    name: str
    x: float  # 0 to 1
    y: float  # 0 for hosts, and 1 more for each tier


class Arm(NamedTuple):
    """One direction of a cable, drawn from its sender to the cable's middle."""

    port: str
    load: float
    x: tuple[float, float]
    y: tuple[float, float]


@dataclass(frozen=True)
class Map:
    name: str
    title: str
    nodes: list[Node]
    arms: list[Arm]
    top_load: float  # the end of the colour scale
    note: str = ""
    zoom_group: str = ""

    @property
    def is_empty(self) -> bool:
        return not self.arms

    def rows(self) -> Iterator[Sequence[object]]:
        yield "link", "load"
        yield from ((arm.port, arm.load) for arm in self.arms)

    def spec(self, on_paper: bool) -> Spec:
        in_tier = Counter(node.y for node in self.nodes)
        nodes = [node._asdict() | {"abreast": in_tier[node.y]} for node in self.nodes]
        top = max(y for arm in self.arms for y in arm.y) or 1
        x = {"scale": {"domain": [0, 1]}, "axis": None}
        y = {"scale": {"domain": [-0.12 * top, 1.06 * top], "nice": False}, "axis": None}
        ends = {"x": number("x[0]", **x), "y": number("y[0]", **y), "x2": {"field": "x[1]"}, "y2": {"field": "y[1]"}}
        return {
            "datasets": {"arms": [arm._asdict() for arm in self.arms], "nodes": nodes},
            "params": parameters(link="", ports=[]),  # the link that is chosen on a page, and the chosen job's
            "height": 220,
            "layer": [
                {"data": {"name": "arms"}, "encoding": ends, "layer": list(self._arms(on_paper))},
                {"data": {"name": "nodes"}, "encoding": {"x": number("x"), "y": number("y")}, "layer": self._nodes()},
            ],
        }

    def _arms(self, on_paper: bool) -> Iterator[Spec]:
        width = 0.8 if len(self.arms) > _MANY_ARMS else 1.4
        widths = f"indexof(ports, datum.port) >= 0 ? 5 : {width} * (0.6 + 1.2 * datum.load / {self.top_load})"
        legend = {"title": "load", "format": ".0%", "values": [0, self.top_load], "gradientThickness": 8}
        load = number("load", scale={"domain": [0, self.top_load], "range": _LOADS, "clamp": True}, legend=legend)
        yield layer("!datum.load", {"type": "rule", "stroke": GREY, "opacity": 0.4, "strokeWidth": 0.7 * width})
        yield layer("datum.port === link", {"type": "rule", "stroke": COLOURS[0], "strokeWidth": 9})
        yield layer("datum.load", {"type": "rule", "strokeWidth": {"expr": widths}}, stroke=load)
        if not on_paper:  # wider than what is seen, for the pointer
            yield {"mark": {"type": "rule", "stroke": "transparent", "strokeWidth": 6 * width, "cursor": "pointer"}}

    def _nodes(self) -> list[Spec]:
        """A host is a dot above its name, and a switch a box around its own. Where names do not fit, both are dots."""
        width = CHARACTER_WIDTH * max(len(node.name) for node in self.nodes) + 2
        fits = f"room / datum.abreast > {width}"
        dot = {"type": "square", "size": {"expr": "pow(min(room / datum.abreast / 1.5, 8), 2)"}, "color": GREY}
        box = {"type": "rect", "width": width + 2, "height": 15, "cornerRadius": 3, "fill": "#e3e7ec", "stroke": GREY}
        name = {"type": "text", "text": {"expr": "datum.name"}}
        return [
            layer(f"!datum.y || !({fits})", dot | {"opacity": 1}),
            layer(f"!datum.y && {fits}", name | {"dy": 13}),
            layer(f"datum.y && {fits}", box),
            layer(f"datum.y && {fits}", name | {"fill": "black"}),
        ]
