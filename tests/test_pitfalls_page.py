"""docs/pitfalls.md points at tests that exist."""

import re

from harness import ROOT


def test_every_hazard_names_tests_that_exist():
    hazards = (ROOT / "docs/pitfalls.md").read_text().partition("## What the tests do not show")[0]
    cells = re.findall(r"^\| (?!Hazard ).+ \| (.+) \|$", hazards, re.MULTILINE)
    assert len(cells) >= 30
    missing = []
    for named in ", ".join(cells).split(", "):
        file, _, name = named.strip("`").partition("::")
        path = ROOT / "tests" / file
        if not (path.is_file() and f"\ndef {name}(" in path.read_text()):
            missing.append(named)
    assert missing == []
