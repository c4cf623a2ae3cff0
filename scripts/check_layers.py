"""Fails if a folder imports from its own row or from one above. docs/architecture.md explains the rows."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROWS = (
    ("cli",),
    ("experiment",),
    ("testbed",),
    ("controller", "hostagent"),
    ("schedulers",),
    ("model",),
    ("topologies", "workloads"),
    ("system",),
    ("core",),
)
_PROBE = "hostagent/probe"
_DEPTH = {folder: depth for depth, row in enumerate(ROWS) for folder in row}


def violations(root: Path) -> Iterator[str]:
    for folder in _DEPTH:
        for path in sorted((root / folder).rglob("*.py")):
            for line, module in _imports(path):
                package, _, rest = module.partition(".")
                target = rest.partition(".")[0]
                target = target if target in _DEPTH else "cli"
                if path.is_relative_to(root / _PROBE):
                    if package == "trainbed":
                        yield f"{path.relative_to(root)}:{line}: the probe runs in a Python that has no Trainbed"
                elif not package:
                    yield f"{path.relative_to(root)}:{line}: a relative import hides its row"
                elif package == "trainbed" and target != folder and _DEPTH[target] <= _DEPTH[folder]:
                    yield f"{path.relative_to(root)}:{line}: {folder}/ may not import {target}/"


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names)


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parent.parent)) or 0)
