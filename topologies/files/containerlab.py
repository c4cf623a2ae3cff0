"""A containerlab lab. Its nodes, links and the `tc` commands among their `exec` are read: nothing in it is ever run."""

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple
from unicodedata import normalize

from trainbed.core.documents import Document, parse_yaml
from trainbed.core.errors import InputError, KeyPath
from trainbed.core.wording import counted
from trainbed.topologies.files.listing import DefaultMtu, Listing, TopologyFile, clipped, few_names
from trainbed.topologies.files.own import is_yaml
from trainbed.topologies.files.shaping import Command, End, cable_settings, tcp_sysctls, timing_commands
from trainbed.topologies.network import LinkSettings

_ROUTER_IMAGE = re.compile("frr|bird|quagga|bgp|vyos|openwrt|openvswitch", re.IGNORECASE)
_MTU = DefaultMtu(9500, "as in containerlab")
_COMMAND_KEYS = ("entrypoint", "cmd", "stages", "exec")
_SCRIPT = re.compile(r"\.(?:sh|py)\b")
_NOT_CABLED = ("eth0", "lo")  # the management network, and loopback
_OUTSIDE = ("host", "mgmt-net", "macvlan")
_RULE = (
    "Hosts are the nodes of kind linux, unless the image is a router's, or they stand between another such node and "
    "the rest"
)
_SECTIONS = ("nodes", "groups", "kinds")  # their keys are the lab's own names


class _Endpoint(NamedTuple):
    node: str
    interface: str


def _usual_spelling(path: KeyPath, key: str) -> str:
    """In lower case, but for the lab's own names and variables."""
    is_name = len(path) == 2 and path[1] in _SECTIONS
    is_variable = bool(path) and path[-1] in ("env", "labels", "vars")
    return key if is_name or is_variable else key.lower()


def read(file: TopologyFile) -> Listing | None:
    if not is_yaml(file):
        return None
    document = parse_yaml(file.text, file.name, _usual_spelling, allow_blanks=True)
    match document.data:
        case {"topology": {"nodes": _}}:
            return _read_lab(document, file.inherited)
        case {"topology": _}:
            remedy = "If it is an experiment, copy its `topology` instead."
            raise InputError(f"{file.name}: its `topology` has no `nodes`, as a containerlab lab would. {remedy}")
    return None


def _read_lab(document: Document, inherited: LinkSettings) -> Listing:
    listing = Listing(document.name, host_rule=_RULE, default_mtu=_MTU, may_have_spare_nodes=True)
    containers = set()  # of plain Linux
    for name in _section(document, "nodes"):
        listing.add_node(name, document.place(("topology", "nodes", name)))
        kind = _inherited(document, name, "kind")
        # Any other kind is a switch, so a slip would take a host away. `srlinux` is a switch.
        if not kind.lower().endswith("linux") and get_close_matches(normalize("NFKC", kind.lower()), ["linux"], 1, 0.8):
            raise InputError(f"{listing.places[name]}: '{name}' has the unknown kind '{kind}'. Did you mean 'linux'?")
        if kind.lower() == "linux" and not _ROUTER_IMAGE.search(_inherited(document, name, "image")):
            containers.add(name)
    _add_links(document, listing, inherited)
    if configured := [node for node in listing.places if _has_other_files(document, node)]:
        listing.notes.append(
            "Start-up configurations and scripts are not read, so any rate, delay or MTU that they set is missing: "
            f"those of {few_names(configured)}."
        )
    neighbours = listing.neighbours()
    listing.hosts = {node for node in containers if len(neighbours[node]) < 2 or not neighbours[node] & containers}
    return listing


def _has_other_files(document: Document, node: str) -> bool:
    sections = [_section(document, *level) for level in _levels(document, node)]
    commands = (str(section.get(key)) for section in sections for key in _COMMAND_KEYS)
    return any(section.get("startup-config") for section in sections) or any(map(_SCRIPT.search, commands))


def _add_links(document: Document, listing: Listing, inherited: LinkSettings) -> None:
    links = _section(document).get("links") or []
    if not isinstance(links, list):
        raise InputError(document.describe(("topology", "links"), "it is not a list. Begin each link with '- '."))
    places = [document.place(("topology", "links", index)) for index in range(len(links))]
    endpoints = [_endpoints(link, place) for link, place in zip(links, places, strict=True)]
    inside = [index for index, ends in enumerate(endpoints) if _is_inside(ends, listing)]
    cabled = {end.node for index in inside for end in endpoints[index]}
    shaped = _shaped_ends(document, listing, cabled, {end for ends in endpoints for end in ends})
    for index in inside:
        a, b = endpoints[index]
        settings = cable_settings((shaped[a], shaped[b]), places[index], inherited)
        mtu = _mtu(links[index].get("mtu"), shaped[a].mtu, shaped[b].mtu)
        listing.add_cable(a.node, b.node, places[index], settings | ({"mtu": mtu} if mtu else {}))
    if outside := len(links) - len(inside):
        listing.notes.append(f"Left out: {counted(outside, 'link')} to the world outside the lab.")


def _mtu(of_link: Any, *of_ends: int | None) -> Any:
    """The smaller end's. An end that no command has changed has the link's."""
    if not any(of_ends) or not re.fullmatch("[0-9]{1,9}", str(of_link or _MTU.size)):
        return of_link
    return min(mtu or int(of_link or _MTU.size) for mtu in of_ends)


def _shaped_ends(document: Document, listing: Listing, cabled: set[str], known: set[_Endpoint]) -> dict[_Endpoint, End]:
    ends: dict[_Endpoint, End] = defaultdict(End)
    for node in listing.places:
        if node in cabled:
            _refuse_limits(document, node)
        for command in _commands(document, node):
            endpoint = _Endpoint(node, command.interface)
            if command.interface in _NOT_CABLED:
                continue
            if endpoint not in known:
                problem = f"a command changes the timing of '{clipped(command.interface)}'"
                remedy = "Name the interface as its link does, or remove the command."
                raise InputError(f"{command.place}: {problem}, which no link of '{node}' has. {remedy}")
            ends[endpoint].apply(command)
    return ends


def _commands(document: Document, node: str) -> Iterator[Command]:
    """A node runs the `exec` of every level, the widest first."""
    levels = _levels(document, node)
    for key in _COMMAND_KEYS:
        having = [level for level in levels if _section(document, *level).get(key)]
        applied = having[::-1] if key == "exec" else having[:1]
        for level in applied:
            for path, script in _texts(_section(document, *level)[key], ("topology", *level, key)):
                yield from timing_commands(script, document.place(path))


def _texts(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(inner, (*path, key))


def _refuse_limits(document: Document, node: str) -> None:
    place = document.place(("topology", "nodes", node))
    if re.fullmatch(r"0*\.0*[1-9][0-9]*", _inherited(document, node, "cpu")):
        problem = f"'{node}' is held to part of a core, and a node's own processing is not modelled."
        raise InputError(f"{place}: {problem} Remove its `cpu`.")
    for level in _levels(document, node):
        keys = _section(document, *level)
        if sysctls := tcp_sysctls(f"{keys.get('sysctls')} {keys.get('exec')}"):
            rule = "every host's TCP follows the experiment's `scheme`, `cc` and `tcp`. Set it there"
            raise InputError(f"{place}: '{node}' sets {clipped(sysctls[0])}, and {rule}, and remove it here.")


def _section(document: Document, *path: str) -> dict[str, Any]:
    """One under `topology`, which may be missing or empty."""
    found: dict[str, Any] = document.data
    at = KeyPath()
    for key in ("topology", *path):
        found, at = found.get(key) or {}, (*at, key)
        if not isinstance(found, dict):
            raise InputError(document.describe(at, "it is not a set of keys. Write it as containerlab does."))
    return found


def _levels(document: Document, node: str) -> list[tuple[str, ...]]:
    """The sections that a node's settings come from, the nearest first."""
    group = _section(document, "nodes", node).get("group") or _section(document, "defaults").get("group")
    own, of_group, defaults = ("nodes", node), ("groups", str(group)), ("defaults",)
    kinds = (_section(document, *level).get("kind") for level in (own, of_group, defaults))
    return [own, of_group, ("kinds", str(next(filter(None, kinds), ""))), defaults]


def _inherited(document: Document, node: str, key: str) -> str:
    values = (_section(document, *level).get(key) for level in _levels(document, node))
    return str(next(filter(None, values), ""))


def _endpoints(link: Any, place: str) -> list[_Endpoint]:
    match link:
        case {"endpoints": [str(a), str(b)]}:
            halves = (end.partition(":") for end in (a, b))
            return [_Endpoint(node.strip(), interface.strip()) for node, _, interface in halves]
        case {"endpoints": [{"node": str()}, {"node": str()}] as ends}:
            return [_Endpoint(end["node"], str(end.get("interface"))) for end in ends]
        case {"type": str(kind), "endpoint": dict(end)} if kind != "veth":
            return [_Endpoint(str(end.get("node")), str(end.get("interface")))]
    raise InputError(f'{place}: this link does not name two nodes. Write it as in endpoints: ["a:eth1", "b:eth1"].')


def _is_inside(ends: list[_Endpoint], listing: Listing) -> bool:
    return len(ends) == 2 and not any(end.node in _OUTSIDE and end.node not in listing.places for end in ends)
