"""Calls vl-convert, in a process of its own.

Its JavaScript engine hangs in a fork of a process that has used it, and ends the process if address space is limited.
Neither may happen to a user's program, or to a command that has results to save.
"""

import json
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, cast

from trainbed.core.errors import MachineError

Drawing = dict[str, bytes]  # by file suffix

_PNG_SCALE = 1.5


def draw(specs: Sequence[dict[str, Any]], suffixes: Sequence[str]) -> list[Drawing]:
    """Each Vega-Lite specification as svg, pdf or png."""
    if not specs:
        return []
    return cast(list[Drawing], _in_own_process("draw", [json.dumps(spec) for spec in specs], suffixes))


def javascript_bundle() -> str:
    """Vega, Vega-Lite and Vega-Embed, as one script."""
    return cast(str, _in_own_process("bundle"))


def _in_own_process(*request: object) -> object:
    done = subprocess.run([sys.executable, "-P", "-m", __name__], input=pickle.dumps(request), capture_output=True)
    if done.returncode:
        lines = (line.strip("# ") for line in done.stderr.decode(errors="replace").splitlines())
        cause = next((line for line in lines if "Error" in line or "Fatal" in line), f"status {done.returncode}")
        raise MachineError(
            f"vl-convert cannot draw charts here ({cause[:300]}). It needs 40 GB of address space, though little "
            "memory, so lift any `ulimit -v`."
        )
    return pickle.loads(done.stdout)


def _serve() -> None:
    import vl_convert

    def convert(spec: str, suffixes: Sequence[str]) -> Drawing:
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        drawing = {"svg": svg.encode()}
        if "pdf" in suffixes:
            drawing["pdf"] = vl_convert.svg_to_pdf(svg)
        if "png" in suffixes:
            drawing["png"] = vl_convert.svg_to_png(svg, _PNG_SCALE)
        return drawing

    match pickle.load(sys.stdin.buffer):
        case "draw", specs, suffixes:
            pickle.dump([convert(spec, suffixes) for spec in specs], sys.stdout.buffer)
        case _:
            script = "window.vegaEmbed = vegaEmbed;"
            pickle.dump(vl_convert.javascript_bundle(script), sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
