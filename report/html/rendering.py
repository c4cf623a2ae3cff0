"""Fills the templates. A page holds its own style, scripts, chart library and data, and loads nothing."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from trainbed.report.charts.data import Chart, Plot, Timeline
from trainbed.report.charts.library import compressed_library
from trainbed.report.charts.specs import chart_spec, is_empty, shared_spec
from trainbed.report.charts.style import PAGE
from trainbed.report.page import Report

_HERE = Path(__file__).parent
_INLINED = ("page.css", "readers.js", "figure.js", "page.js")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(report: Report) -> str:
    inlined = {
        "data": Markup(_as_json(report.data).replace("<", "\\u003c")),
        "own": {name: Markup((_HERE / name).read_text(encoding="utf-8")) for name in _INLINED},
        "library": base64.b64encode(compressed_library()).decode(),
        "lookup": report.data.get("lookup"),
    }
    return _TEMPLATES.get_template(report.template).render(vars(report) | inlined)


def _as_json(data: dict[str, Any]) -> str:
    """Hundreds of charts differ only in their datasets and parameters, so the layers that they share are held once."""
    layers: dict[str, int] = {}

    def for_script(value: Any) -> dict[str, Any] | None:
        if not isinstance(value, Chart):
            return dict(vars(value))
        if is_empty(value):
            return None
        spec = chart_spec(value, PAGE)
        spec["layer"] = layers.setdefault(compact(spec["layer"]), len(layers))
        return _about(value) | {"spec": spec}

    compact = json.JSONEncoder(default=for_script, separators=(",", ":"), allow_nan=False).encode
    content = compact(data | {"shared": shared_spec(PAGE)})
    return content.removesuffix("}") + f',"layers":[{",".join(layers)}]}}'


def _about(chart: Chart) -> dict[str, Any]:
    """What the script says of a chart, beside what Vega draws."""
    about: dict[str, Any] = {"kind": type(chart).__name__, "name": chart.name, "title": chart.title, "note": chart.note}
    if isinstance(chart, Plot):
        about |= {"group": chart.zoom_group, "xLabel": chart.x_label, "yLabel": chart.y_label, "ticks": chart.ticks}
    elif isinstance(chart, Timeline):
        about |= {"group": chart.zoom_group, "unit": chart.unit}
    return about
