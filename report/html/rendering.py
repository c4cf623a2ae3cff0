"""Fills the templates. A page holds its own style, scripts, chart library and data, and loads nothing."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from trainbed.report.charts.files import Chart
from trainbed.report.charts.library import compressed_library
from trainbed.report.charts.style import COLOURS, CONFIG
from trainbed.report.page import Report
from trainbed.report.run_findings import texts

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(report: Report) -> str:
    return _TEMPLATES.get_template(report.template).render(
        vars(report),
        provenance=report.provenance,
        texts=texts,
        colours=COLOURS,
        script_data=_as_json(report.data | {"config": CONFIG, "events": list(report.events.items())}),
        library=base64.b64encode(compressed_library()).decode(),
    )


def _as_json(data: dict[str, Any]) -> str:
    """Hundreds of charts differ only in their datasets and parameters, so the layers that they share are held once."""
    layers: dict[str, int] = {}

    def for_script(chart: Chart) -> dict[str, Any] | None:
        if chart.is_empty:
            return None
        spec = chart.spec(on_paper=False)
        spec["layer"] = layers.setdefault(compact(spec["layer"]), len(layers))
        about = {key: value for key, value in vars(chart).items() if isinstance(value, str) or key == "ticks"}
        return about | {"kind": type(chart).__name__, "spec": spec}

    compact = json.JSONEncoder(default=for_script, separators=(",", ":"), allow_nan=False).encode
    content = compact(data).removesuffix("}") + f',"layers":[{",".join(layers)}]}}'
    return content.replace("<", "\\u003c")  # so that no text can end the element that holds it
