"""A containerlab lab. Only its nodes' kinds and images, and its links, are read: nothing in it is ever run."""

import re
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from trainbed.core.documents import Document
from trainbed.core.errors import InputError, KeyPath
from trainbed.core.spelling import counted
from trainbed.topologies.files.listing import Listing
from trainbed.topologies.files.own import place_of

_ROUTER_IMAGE = re.compile("frr|bird|quagga|bgp|vyos|openwrt|openvswitch", re.IGNORECASE)
_KEYS = ("topology", "defaults", "links", "kind", "image", "group", "type", "endpoints", "endpoint", "node", "mtu")
_OUTSIDE = ("host", "mgmt-net", "macvlan")
_RULE = (
    "Hosts are the nodes of kind linux, unless the image is a router's, or they stand between another such node and "
    "the rest"
)
_SECTIONS = ("nodes", "groups", "kinds")  # their keys are the lab's own names


def lab_key(path: KeyPath, key: str) -> str:
    """In lower case, where it is one of containerlab's keys. Names and the variables of `env` keep theirs."""
    is_name = len(path) == 2 and path[1] in _SECTIONS
    is_read = key.lower() in (*_SECTIONS, *_KEYS) and not {"env", "labels", "vars"} & set(path[-1:])
    return key.lower() if is_read and not is_name else key


def read_containerlab(document: Document) -> Listing:
    listing = Listing(document.name, host_rule=_RULE)
    plain = set()
    for name in _keys(document, "nodes"):
        listing.add_node(name, place_of(document, ("topology", "nodes", name)))
        kind = _inherited(document, name, "kind")
        # Any other kind is a switch, so a slip would take a host away. `srlinux` is a switch.
        if not kind.lower().endswith("linux") and get_close_matches(normalize("NFKC", kind.lower()), ["linux"], 1, 0.8):
            raise InputError(f"{listing.places[name]}: '{name}' has the unknown kind '{kind}'. Did you mean 'linux'?")
        if kind.lower() == "linux" and not _ROUTER_IMAGE.search(_inherited(document, name, "image", kind)):
            plain.add(name)
    links = _keys(document).get("links") or []
    if not isinstance(links, list):
        raise InputError(document.describe(("topology", "links"), "it is not a list. Begin each link with '- '."))
    for index, link in enumerate(links):
        place = place_of(document, ("topology", "links", index))
        if ends := _ends(link, place, listing):
            listing.add_cable(*ends, place, {"mtu": link["mtu"]} if link.get("mtu") else {})
    if outside := len(links) - len(listing.cables):
        listing.notes.append(f"Left out: {counted(outside, 'link')} to the world outside the lab.")
    neighbours = listing.neighbours()
    listing.hosts = {node for node in plain if len(neighbours[node]) < 2 or not neighbours[node] & plain}
    return listing


def _keys(document: Document, *path: str) -> dict[str, Any]:
    """Those of a section under `topology`, which may be missing or empty."""
    found: dict[str, Any] = document.data
    at = KeyPath()
    for key in ("topology", *path):
        found, at = found.get(key) or {}, (*at, key)
        if not isinstance(found, dict):
            raise InputError(document.describe(at, "it is not a set of keys. Write it as containerlab does."))
    return found


def _inherited(document: Document, node: str, key: str, kind: str = "") -> str:
    own, defaults = _keys(document, "nodes", node), _keys(document, "defaults")
    group = _keys(document, "groups", str(own.get("group") or defaults.get("group")))
    return str(own.get(key) or group.get(key) or _keys(document, "kinds", kind).get(key) or defaults.get(key) or "")


def _ends(link: Any, place: str, listing: Listing) -> tuple[str, str] | None:
    """None for a link that leaves the lab."""
    match link:
        case {"endpoints": [str(a), str(b)]}:
            ends = a.partition(":")[0].strip(), b.partition(":")[0].strip()
            return None if any(end in _OUTSIDE and end not in listing.places for end in ends) else ends
        case {"endpoints": [{"node": str(a)}, {"node": str(b)}]}:
            return a, b
        case {"type": str(kind), "endpoint": _} if kind != "veth":
            return None
    raise InputError(f'{place}: this link does not name two nodes. Write it as in endpoints: ["a:eth1", "b:eth1"].')
