"""A CSV table with a link in each row."""

import math
import re
from collections import Counter

from trainbed.core.user_tables import Row, Table, find_columns, find_table
from trainbed.topologies.files.listing import SETTING_NAMES, Listing, TopologyFile, clipped, few_names, value_problem
from trainbed.topologies.files.own import YAML_SUFFIXES, infer_nodes

_ENDS = {
    "source": ("source", "src", "from", "a", "node1", "node_a"),
    "target": ("target", "dst", "destination", "to", "b", "node2", "node_b"),
}
_HEADING = re.compile(
    rf"(?:link[\s_-]*)?(?P<name>{'|'.join(SETTING_NAMES)})(?:s(?![a-z]))?(?P<gap>[\s_(\[-]*+)(?:in[\s_])?(?P<unit>.*)",
    re.IGNORECASE,
)


def read(file: TopologyFile) -> Listing | None:
    if file.name.lower().endswith(YAML_SUFFIXES):
        return None
    table = find_table(file.name, file.text, lambda cells: len(find_columns(cells, _ENDS)) == len(_ENDS))
    if table is None:
        return None
    listing = Listing(file.name)
    columns = table.find(_ENDS)
    setting_columns, units = _setting_columns(table)
    columns |= setting_columns
    if unread := table.other_headings(columns.values()):
        listing.notes.append(f"These columns are not read: {few_names(map(repr, unread))}.")
    for row in table.whole_rows(columns, names=_ENDS, entry=_ENDS):
        for end in _ENDS:
            if not row.cells[end]:
                raise row.error(end, "it is empty. Name a node, or remove the row.")
        settings = {key: _with_unit(row, key, unit) for key, unit in units.items() if row.cells[key]}
        listing.add_cable(row.cells["source"], row.cells["target"], row.place, settings)
    infer_nodes(listing)
    directions = Counter(cable.ends for cable in listing.cables)
    if all(directions[b, a] == times for (a, b), times in directions.items()):
        listing.fold_directions()
    return listing


def _setting_columns(table: Table) -> tuple[dict[str, int], dict[str, str]]:
    """Each setting's column, and the unit in its heading."""
    columns, units, unreadable = {}, {}, []
    for index, heading in enumerate(table.headings):
        match = _HEADING.fullmatch(heading.strip().rstrip(")] "))
        if not match:
            continue
        key = SETTING_NAMES[match["name"].lower()]
        unit = "%" if match["unit"].lower() == "percent" else match["unit"]
        if problem := _unit_problem(key, unit):
            if match["gap"]:  # without one it is another word, such as `buffered`
                is_bracketed = "(" in match["gap"] or "[" in match["gap"]
                unreadable.append((key, heading, problem, is_bracketed))
        elif key in columns:
            raise table.error(f"two columns give the {key}. Keep one.")
        else:
            columns[key] = index
            units[key] = "" if key == "mtu" else unit  # an MTU is a bare number
    for key, heading, problem, is_bracketed in unreadable:
        if is_bracketed or key not in columns:  # beside `rate`, `rate_source` is only another column
            remedy = f"Correct its unit, or rename the column if it is not the {key}."
            raise table.error(f"the heading '{clipped(heading)}' cannot be read: {problem} {remedy}")
    return columns, units


def _unit_problem(key: str, unit: str) -> str | None:
    if key == "mtu":
        return None if unit.lower() in ("", "b", "byte", "bytes") else "an MTU is in bytes."
    return value_problem(key, f"1 {unit}") if unit else None


def _with_unit(row: Row, key: str, unit: str) -> str:
    """A bare number takes the unit of its heading."""
    try:
        number = row.number(key)
    except ValueError:
        return row.quantity(key)
    return f"{number:.15g}{unit}" if math.isfinite(number) else row.cells[key]
