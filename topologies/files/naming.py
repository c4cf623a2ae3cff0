"""From a file's own names to hN and sN."""

import re
from collections.abc import Sequence
from itertools import count

_NUMBERED = re.compile(r"([hs])0*([0-9]{1,5})", re.IGNORECASE)  # more digits would not fit an interface's name


def as_numbered(name: str) -> str | None:
    """`h1` for h1, H1 or h01."""
    match = _NUMBERED.fullmatch(name)
    return f"{match[1].lower()}{match[2]}" if match else None


def assign_names(hosts: Sequence[str], switches: Sequence[str]) -> dict[str, str]:
    """By own name, hosts first and each kind by number. No node gets a name that the file uses for another."""
    taken = {as_numbered(name) for name in (*hosts, *switches)}
    spelled = {name.lower() for name in (*hosts, *switches)}
    names: dict[str, str] = {}
    for letter, nodes in ("h", hosts), ("s", switches):
        owners: dict[str, str] = {}
        candidates = (f"{letter}{number}" for number in count())
        for node in nodes:
            name = as_numbered(node)
            is_anothers = name != node.lower() and name in spelled  # as h1 is, beside h01
            if not name or not name.startswith(letter) or name in owners or is_anothers:
                name = next(candidate for candidate in candidates if candidate not in taken)
            owners[name] = node
        names |= {owners[name]: name for name in sorted(owners, key=lambda name: int(name[1:]))}
    return names
