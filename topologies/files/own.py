"""Trainbed's own list of nodes and links, in YAML or as a table of links."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trainbed.core.documents import Document
from trainbed.core.errors import InputError, KeyPath, suggest
from trainbed.core.user_tables import Row, Table, find_columns, find_table
from trainbed.topologies.files.listing import SETTINGS, Listing, some
from trainbed.topologies.files.naming import as_numbered

_KEYS = ("hosts", "switches", "links", *SETTINGS)
_ENDS = {
    "source": ("source", "src", "from", "a", "node1", "node_a"),
    "target": ("target", "dst", "destination", "to", "b", "node2", "node_b"),
}
_HEADINGS = {key: key for key in SETTINGS} | dict.fromkeys(("bandwidth", "bw", "speed", "capacity"), "rate")
_HEADINGS["latency"] = "delay"
_WITH_UNIT = re.compile(
    rf"(?:link[\s_-]*)?({'|'.join(_HEADINGS)})[\s_(\[-]*"
    r"(|[kmgt]?(?:bps|bits?|bit/s|b/s)|[kmgt]i?b|[nuµm]?s|%|percent|bytes)[)\]]?",
    re.IGNORECASE,
)


def read_own(document: Document) -> Listing:
    """Settings at the top of the file are those of every link that has none."""
    for key in document.data:
        if key not in _KEYS:
            raise InputError(document.describe((key,), f"unknown key. {suggest(key, _KEYS)}"))
    return listed(document, (), document.data, {key: document.data[key] for key in SETTINGS if key in document.data})


def listed(document: Document, at: KeyPath, data: dict[str, Any], shared: dict[str, Any]) -> Listing:
    """From `hosts`, `switches` and `links`, wherever in a document they stand."""

    def entries(key: str) -> list[tuple[str, Any]]:
        if not isinstance(found := data.get(key) or [], list):
            raise InputError(document.describe((*at, key), "it is not a list. Write it as [first, second]."))
        return [(place_of(document, (*at, key, index)), entry) for index, entry in enumerate(found)]

    listing = Listing(place_of(document, at))
    for key in "hosts", "switches":
        for place, name in entries(key):
            if not isinstance(name, str):
                raise InputError(f"{place}: an entry of `{key}` is not a name. Write them as in '{key}: [a, b]'.")
            listing.add_node(name, place, is_host=key == "hosts")
    for place, entry in entries("links"):
        settings = dict(entry) if isinstance(entry, dict) else {"between": entry}
        match settings.pop("between", None):
            case [str(a), str(b)]:
                listing.add_cable(a, b, place, shared | settings)
            case _:
                remedy = "Write it as [h0, s0], or as {between: [h0, s0], rate: 10Gbit/s}."
                raise InputError(f"{place}: this link does not name two nodes. {remedy}")
    if listing.places:
        _spell_ends_alike(listing)
    else:
        _nodes_from_links(listing)
    return listing


def place_of(document: Document, path: KeyPath) -> str:
    known = (document.places.get(path[:length]) for length in range(len(path), -1, -1))
    return next(filter(None, known), document.name)


def find_link_table(name: str, text: str) -> Table | None:
    return find_table(name, text, lambda cells: len(find_columns(cells, _ENDS)) == len(_ENDS))


def read_link_table(table: Table) -> Listing:
    listing, places = Listing(table.name), table.find(_ENDS)
    units = {}
    for index, heading in enumerate(table.headings):
        if match := _WITH_UNIT.fullmatch(heading.strip()):
            if (key := _HEADINGS[match[1].lower()]) in places:
                raise InputError(f"{table.name}:{table.line}: two columns give the {key}. Keep one.")
            unit = match[2].lower() if heading.isupper() else match[2]
            places[key], units[key] = index, "%" if unit.lower() == "percent" else unit
    if unread := [text for index, text in enumerate(table.headings) if text.strip() and index not in places.values()]:
        listing.notes.append(f"These columns are not read: {some(map(repr, unread))}.")
    for row in table.whole_rows(places):
        for end in (end for end in _ENDS if not row.cells[end]):
            raise row.error(end, "it is empty. Name a node, or remove the row.")
        settings = {key: _with_unit(row, key, unit) for key, unit in units.items() if row.cells[key]}
        listing.add_cable(row.cells["source"], row.cells["target"], row.place, settings)
    _nodes_from_links(listing)
    ways = Counter(cable[:2] for cable in listing.cables)
    if all(ways[b, a] == times for (a, b), times in ways.items()):
        listing.fold_directions()
    return listing


def _with_unit(row: Row, key: str, unit: str) -> str:
    """A bare number takes the unit of its heading."""
    try:
        number = row.number(key)
    except ValueError:
        return row.quantity(key)
    return f"{number:.15g}{unit * (key != 'mtu')}" if math.isfinite(number) else row.cells[key]


def _nodes_from_links(listing: Listing) -> None:
    for cable in listing.cables:
        for end in cable[:2]:
            if not listing.spelled(end):
                listing.add_node(end, cable.place)
    _spell_ends_alike(listing)
    listing.hosts = {node for node, peers in listing.neighbours().items() if _looks_like_host(node, [*peers])}
    if not all(map(as_numbered, listing.places)):
        listing.host_rule = "Hosts are the nodes named hN, and those with one neighbour that are not named sN"


def _spell_ends_alike(listing: Listing) -> None:
    ends = (end for cable in listing.cables for end in cable[:2])
    names = {end: name for end in ends if (name := listing.spelled(end)) and name != end}
    listing.cables = [c._replace(a=names.get(c.a, c.a), b=names.get(c.b, c.b)) for c in listing.cables]
    if names:
        listing.notes.append(f"Letter case makes no other node: {some(f'{end} is {names[end]}' for end in names)}.")


def _looks_like_host(node: str, peers: Sequence[str]) -> bool:
    return name.startswith("h") if (name := as_numbered(node)) else len(peers) == 1
