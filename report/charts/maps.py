"""The Vega-Lite specification of a network, with the load on each link."""

from collections import Counter

from trainbed.report.charts.data import Map
from trainbed.report.charts.style import COLOURS, GREY, Medium, Spec, expression, number, parameters

_LOADS = ["#fec44f", "#fd8d3c", "#e8351f", "#b00044"]  # all show on white and on black
_MANY_ARMS = 300


def map_spec(network: Map, medium: Medium) -> Spec:
    arms = [
        {"port": arm.port, "load": arm.load, "x": arm.x[0], "x2": arm.x[1], "y": arm.y[0], "y2": arm.y[1]}
        for arm in network.arms
    ]
    in_tier = Counter(node.y for node in network.nodes)
    nodes = [node._asdict() | {"abreast": in_tier[node.y]} for node in network.nodes]
    top = max((y for arm in network.arms for y in arm.y), default=1) or 1
    return {
        "datasets": {"arms": arms, "nodes": nodes},
        "params": parameters(link="", ports=[]),
        "height": 20 * medium.font_size,
        "encoding": {
            "x": number("x", scale={"domain": [0, 1]}, axis=None),
            "y": number("y", scale={"domain": [-0.12 * top, 1.06 * top], "nice": False}, axis=None),
        },
        "layer": [_arms(network, medium), _nodes(network, medium)],
    }


def _arms(network: Map, medium: Medium) -> Spec:
    width = medium.line_width * (0.6 if len(network.arms) > _MANY_ARMS else 1)
    widths = "datum.port === link || indexof(ports, datum.port) >= 0 ? 4"
    widths += f" : {width}" if medium.is_page else f" : {width} * (0.6 + 1.6 * datum.load / {network.top_load})"
    legend: Spec = {"title": "load", "format": ".0%", "values": [0, network.top_load]}
    legend |= {"gradientLength": 10 * medium.font_size, "gradientThickness": 0.7 * medium.font_size}
    load = number("load", scale={"domain": [0, network.top_load], "range": _LOADS, "clamp": True}, legend=legend)
    idle = {"stroke": GREY, "opacity": 0.4, "strokeWidth": 0.7 * width}
    halo = {"stroke": COLOURS[0], "strokeWidth": 9, "strokeCap": "round"}
    layers = [
        _layer("!datum.load", "rule", idle),
        _layer("datum.port === link", "rule", halo),
        _layer("datum.load > 0", "rule", {"strokeWidth": expression(widths)}) | {"encoding": {"stroke": load}},
    ]
    if medium.is_page:  # wider than what is seen, for the pointer
        layers.append(_layer("true", "rule", {"stroke": "transparent", "strokeWidth": 6 * width, "cursor": "pointer"}))
    return {"data": {"name": "arms"}, "encoding": {"x2": {"field": "x2"}, "y2": {"field": "y2"}}, "layer": layers}


def _nodes(network: Map, medium: Medium) -> Spec:
    """A host is a dot above its name, and a switch a box around its own. Where names do not fit, both are dots."""
    size = medium.font_size if medium.is_page else 0.75 * medium.font_size
    name_width = round(0.6 * size * max(len(node.name) for node in network.nodes) + size / 3, 1)
    fits = f"room / datum.abreast > {name_width}"
    dot = {"size": expression(f"pow(min(room / datum.abreast / 1.5, {0.7 * size}), 2)"), "color": GREY, "opacity": 1}
    box = {"width": name_width, "height": 1.4 * size, "cornerRadius": size / 4, "fill": medium.background}
    box |= {"stroke": GREY, "strokeWidth": 0.7 * medium.line_width}
    name = {"text": expression("datum.name"), "fontSize": size, "dy": expression(f"datum.y ? 0 : {1.2 * size}")}
    layers = [
        _layer(f"!datum.y || !({fits})", "square", dot),
        _layer(f"datum.y && {fits}", "rect", box),
        _layer(fits, "text", name),
    ]
    return {"data": {"name": "nodes"}, "layer": layers}


def _layer(test: str, mark: str, look: Spec) -> Spec:
    return {"transform": [{"filter": test}], "mark": {"type": mark, **look}}
