"""Trainbed's own list of nodes and links, in YAML."""

import re
from typing import Any

from trainbed.core.documents import Document, in_lower_case, parse_yaml
from trainbed.core.errors import InputError, KeyPath, suggest
from trainbed.topologies.files.listing import SETTINGS, Listing, TopologyFile, clipped, few_names
from trainbed.topologies.files.naming import as_numbered

YAML_SUFFIXES = (".yaml", ".yml", ".json")
_KEYS = ("hosts", "switches", "links", *SETTINGS)
_YAML_KEY = re.compile(r"""(?:^|[{,]) *["']?(?:topology|links)["']? *:""", re.MULTILINE | re.IGNORECASE)


def is_yaml(file: TopologyFile) -> bool:
    return file.name.lower().endswith(YAML_SUFFIXES) or bool(_YAML_KEY.search(file.text))


def read(file: TopologyFile) -> Listing | None:
    """Settings at the top of the file are those of every link that has none."""
    if not is_yaml(file):
        return None
    document = parse_yaml(file.text, file.name, in_lower_case)
    if not isinstance(document.data, dict):
        return None
    for key in document.data:
        if key not in _KEYS:
            raise InputError(f"{document.place((key,))}: {clipped(key)}: unknown key. {suggest(key, _KEYS)}")
    return listed(document, (), document.data, {key: document.data[key] for key in SETTINGS if key in document.data})


def listed(document: Document, at: KeyPath, data: dict[str, Any], shared: dict[str, Any]) -> Listing:
    """From `hosts`, `switches` and `links`, wherever in a document they stand."""

    def entries(key: str) -> list[tuple[str, Any]]:
        found = data.get(key) or []
        if not isinstance(found, list):
            raise InputError(document.describe((*at, key), "it is not a list. Write it as [first, second]."))
        return [(document.place((*at, key, index)), entry) for index, entry in enumerate(found)]

    listing = Listing(document.place(at))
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
        _unify_letter_case(listing)
    else:
        infer_nodes(listing)
    return listing


def infer_nodes(listing: Listing) -> None:
    """For a file that lists only links: adds their ends as nodes, and tells the hosts from the switches."""
    for cable in listing.cables:
        for end in cable.ends:
            if not listing.find_node(end):
                listing.add_node(end, cable.place)
    _unify_letter_case(listing)
    for node, peers in listing.neighbours().items():
        numbered = as_numbered(node)
        is_host = numbered.startswith("h") if numbered else len(peers) == 1
        if is_host:
            listing.hosts.add(node)
    if not all(map(as_numbered, listing.places)):
        listing.host_rule = "Hosts are the nodes named hN, and those with one neighbour that are not named sN"


def _unify_letter_case(listing: Listing) -> None:
    nodes = {end: listing.find_node(end) or end for cable in listing.cables for end in cable.ends}
    listing.cables = [cable._replace(a=nodes[cable.a], b=nodes[cable.b]) for cable in listing.cables]
    if changes := [f"{end} is {node}" for end, node in nodes.items() if end != node]:
        listing.notes.append(f"Letter case makes no other node: {few_names(changes)}.")
