"""Calls vl-convert, in a process of its own.

Its JavaScript engine hangs in a fork of a process that has used it, and ends the process if address space is limited.
Neither may happen to a user's program, or to a command that has results to save.
"""

import json
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, cast

from trainbed.core.errors import MachineError

Drawing = dict[str, bytes]  # by file suffix

_PNG_SCALE = 1.5
_SVG_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')


def draw(specs: Sequence[dict[str, Any]], suffixes: Sequence[str], points: int | None = None) -> list[Drawing]:
    """Each Vega-Lite specification as svg, pdf or png. With `points`, it is scaled to that width."""
    requests = [(json.dumps(spec), suffixes, points) for spec in specs]
    return cast(list[Drawing], _in_own_process(requests)) if specs else []


def javascript_bundle() -> str:
    """Vega, Vega-Lite and Vega-Embed, as one script."""
    return cast(str, _in_own_process("bundle"))


def _in_own_process(request: object) -> object:
    done = subprocess.run([sys.executable, "-P", "-m", __name__], input=pickle.dumps(request), capture_output=True)
    if done.returncode:
        lines = (line.strip("# ") for line in done.stderr.decode(errors="replace").splitlines())
        cause = " ".join(line for line in lines if "Error" in line or "Fatal" in line) or f"status {done.returncode}"
        raise MachineError(
            f"vl-convert cannot draw charts here ({cause[:300]}). It needs 40 GB of address space, though little "
            "memory, so lift any `ulimit -v`."
        )
    return pickle.loads(done.stdout)


def _serve(request: Any) -> object:
    import vl_convert

    def convert(spec: str, suffixes: Sequence[str], points: int | None) -> Drawing:
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        drawing = {"svg": _scaled(svg, points, "pt").encode()}
        if "pdf" in suffixes:
            drawing["pdf"] = vl_convert.svg_to_pdf(_scaled(svg, points, ""))  # it takes a pixel for a point
        if "png" in suffixes:
            drawing["png"] = vl_convert.svg_to_png(svg, _PNG_SCALE)
        return drawing

    if request == "bundle":
        return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return [convert(*each) for each in request]


def _scaled(svg: str, width: int | None, unit: str) -> str:
    size = _SVG_SIZE.search(svg)
    if not width or not size:
        return svg
    height = width * float(size[2]) / float(size[1])
    return svg.replace(size[0], f'width="{width}{unit}" height="{height:.2f}{unit}"', 1)


if __name__ == "__main__":
    pickle.dump(_serve(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
