"""GraphML as the Internet Topology Zoo writes it: routers with coordinates, and links with speeds.

networkx's reader would lose the lines that messages name, and the order of the links, which ECMP depends on.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from trainbed.core.errors import InputError
from trainbed.core.units import MICROSECOND, format_time, parse_rate
from trainbed.core.wording import counted
from trainbed.topologies.files.listing import SETTING_NAMES, Listing, TopologyFile, clipped, few_names, value_problem
from trainbed.topologies.files.tidying import keep_largest_component
from trainbed.topologies.network import LinkSettings

_EARTH_RADIUS_KM = 6371
_MICROSECONDS_A_KM = 5  # light in fibre
_PLACE = "@place"  # an attribute that each element is given, and that no file can have
_CARRIERS = {"t1": 1_544_000, "ds1": 1_544_000, "e1": 2_048_000, "e3": 34_368_000, "t3": 44_736_000, "ds3": 44_736_000}
_MULTIPLES = {"oc": 51_840_000, "stm": 155_520_000}
_HOST_DELAY = 10 * MICROSECOND
# Any other word may change what the figure means, as in 'two 10G links' and 'fractional T3'.
_PLAIN_WORD = (
    "(?:fibre|fiber|lit|optical|ethernet|leased|line|link|circuit|backbone|wavelength|lambda|dwdm|sdh|sonet|pos|atm)"
)
_LABEL = re.compile(rf"(?:{_PLAIN_WORD} )*+(.+?)(?: {_PLAIN_WORD})*+", re.IGNORECASE)
_OPTICAL = re.compile(r"(oc|stm)[- ]?([0-9]{1,4})c?")
_LONGEST_LABEL = 100

Position = tuple[float, float]
_Values = dict[str, Element]  # each <data> or <default> that is not empty


class _Node(NamedTuple):
    name: str
    position: Position | None


def read(file: TopologyFile) -> Listing | None:
    if not file.text.lstrip().startswith("<"):
        return None
    root = _parse(file)
    if root.tag != "graphml" or len(root.findall("graph")) != 1:
        raise _error(root, "it is not GraphML with one <graph>. Save one network as GraphML.")
    (graph,) = root.findall("graph")
    for nested in graph.findall("hyperedge") + graph.findall("node/graph"):
        raise _error(nested, f"a <{nested.tag}> cannot be read here. Use plain nodes and edges.")
    listing = Listing(file.name)
    nodes = _add_nodes(listing, root)
    _add_edges(listing, root, nodes)
    if graph.get("edgedefault") == "directed":
        listing.fold_directions()
    if not file.hosts_are_chosen:
        keep_largest_component(listing)
        _add_hosts(listing, file.inherited)
    return listing


def _add_hosts(listing: Listing, link: LinkSettings) -> None:
    """The host takes the node's name, as that is the one that jobs will want.

    The experiment's `delay` and `jitter` are meant for links between cities, so a host's link inherits small ones.
    """
    times = {"delay": link.delay, "jitter": link.jitter}
    own = {key: format_time(_HOST_DELAY) for key, time in times.items() if time >= _HOST_DELAY}
    nodes, cables = listing.places, listing.cables
    listing.places, listing.cables = {}, []
    for node, place in nodes.items():
        listing.add_node(node, place, is_host=True)
        listing.add_node(f"{node} router", place)
        listing.add_cable(node, f"{node} router", place, own)
    for a, b, place, settings in cables:
        listing.add_cable(f"{a} router", f"{b} router", place, settings)
    listing.notes.append(
        "Each node of the graph is a switch, with one host added. The host's link has a delay of "
        f"{format_time(min(link.delay, _HOST_DELAY))}, unless the top-level `hosts` gives another."
    )


def fibre_delay(a: Position, b: Position) -> int:
    """Microseconds along the great circle."""
    north_a, east_a, north_b, east_b = map(math.radians, (*a, *b))
    across = math.cos(north_a) * math.cos(north_b) * math.sin((east_b - east_a) / 2) ** 2
    angle = 2 * math.asin(min(1, math.sqrt(math.sin((north_b - north_a) / 2) ** 2 + across)))
    return round(angle * _EARTH_RADIUS_KM * _MICROSECONDS_A_KM)


def labelled_rate(label: str) -> int | None:
    if len(label) > _LONGEST_LABEL:
        return None
    label = " ".join(label.split())
    match = _LABEL.fullmatch(label)
    speed = match[1] if match else ""
    if optical := _OPTICAL.fullmatch(speed.lower()):
        kind, multiple = optical.groups()
        return int(multiple) * _MULTIPLES[kind]
    if carrier := _CARRIERS.get(speed.lower().replace("-", "")):
        return carrier
    figure = re.sub(r"(?i)(?<=g)(b?e|ige)$", "", speed)  # 10GbE
    if re.search(r"(?i)[\d ][km]$", figure) and (figure != label or figure[-1] == "m"):  # it may be a length
        return None
    return None if value_problem("rate", figure) else parse_rate(figure)


def _with_values(root: Element, tag: str) -> Iterator[tuple[Element, _Values]]:
    """Each node or each edge. The ids of keys differ from file to file, so values go by `attr.name`, in lower case."""
    keys = {_required(key, "id"): key for key in root.findall("key") if key.get("for", "all") in (tag, "all")}
    names = {identity: key.get("attr.name", "").lower() for identity, key in keys.items()}
    defaults = {names[identity]: value for identity, key in keys.items() for value in key.iter("default")}
    for element in root.findall(f"graph/{tag}"):
        found = {}
        for data in element.findall("data"):
            name = names.get(_required(data, "key"))
            if name is None:
                raise _error(data, f"no <key> for a {tag} has the id '{clipped(data.get('key'))}'. Declare it.")
            if name and name in found:
                raise _error(data, f"this {tag} has `{clipped(name)}` twice. Keep one.")
            found[name] = data
        yield element, {name: data for name, data in (defaults | found).items() if name and _text(data)}


def _add_nodes(listing: Listing, root: Element) -> dict[str, _Node]:
    """Returns them by id."""
    found = list(_with_values(root, "node"))
    labels = [_text(values["label"]) if "label" in values else _required(element, "id") for element, values in found]
    uses = Counter(map(str.lower, labels))
    nodes = {}
    for (element, values), label in zip(found, labels, strict=True):
        identity = _required(element, "id")
        if identity in nodes:
            raise _error(element, f"two nodes have the id '{clipped(identity)}'. Change one.")
        north, east = _degrees(values, "latitude", 90), _degrees(values, "longitude", 180)
        name = label if uses[label.lower()] == 1 else f"{label}#{identity}"
        listing.add_node(name, element.attrib[_PLACE])
        nodes[identity] = _Node(name, None if north is None or east is None else (north, east))
    if repeated := [label for label in labels if uses[label.lower()] > 1]:
        listing.notes.append(f"Labels that repeat have '#' and the node's id added: {few_names(repeated)}.")
    if unplaced := [node.name for node in nodes.values() if node.position is None]:
        listing.notes.append(
            f"These nodes have no coordinates, so their links have no delay from distance: {few_names(unplaced)}."
        )
    return nodes


def _degrees(values: _Values, key: str, most: int) -> float | None:
    if key not in values:
        return None
    text = _text(values[key])
    with suppress(ValueError):
        degrees = float(text.replace(",", "."))
        if abs(degrees) <= most:
            return degrees
    raise _error(values[key], f"'{clipped(text)}' is not a {key}. Use degrees from -{most} to {most}, or remove it.")


def _add_edges(listing: Listing, root: Element, nodes: dict[str, _Node]) -> None:
    labelled, unread, unused, placed = [], [], [], 0
    for element, values in _with_values(root, "edge"):
        ends = _required(element, "source"), _required(element, "target")
        for end in ends:
            if end not in nodes:
                raise _error(element, f"unknown node '{clipped(end)}'. Add a <node> with that id, or correct it.")
        a, b = (nodes[end] for end in ends)
        attributes = {name: _text(data) for name, data in values.items()}
        settings, others = _stated_settings(attributes)
        unused += others
        label = attributes.get("linklabel")
        if label and "rate" not in settings:
            if rate := labelled_rate(label):
                settings["rate"] = f"{rate}bit/s"
                labelled.append(label)
            else:
                unread.append(repr(label))
        delay = fibre_delay(a.position, b.position) if a.position and b.position else 0
        if delay and "delay" not in settings:
            settings["delay"] = f"{delay}us"
            placed += 1
        listing.add_cable(a.name, b.name, element.attrib[_PLACE], settings)
    if placed:
        listing.notes.append(
            f"The delay of {counted(placed, 'link')} is the great-circle distance at {_MICROSECONDS_A_KM}us a km. Real "
            "fibre takes longer routes."
        )
    if labelled:
        listing.notes.append(
            f"The rate of {counted(len(labelled), 'link')} is read from the label: {few_names(labelled)}."
        )
    if unread:
        listing.notes.append(f"These labels of links give no single speed: {few_names(unread)}.")
    if unused:
        listing.notes.append(
            f"These attributes of links are not read: {few_names(unused)}. A link takes one `rate` and one `delay`, "
            "each with a clear unit in its value, as in '5ms'."
        )


def _stated_settings(attributes: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """An edge's settings, and the attributes that look like settings but are not read."""
    settings, unused = {}, []
    if raw := attributes.get("linkspeedraw"):
        settings["rate"] = f"{raw}bit/s"
    for name, text in attributes.items():
        key = SETTING_NAMES.get(name)
        # A negative one is passed on, to be refused with its line.
        if key and key != "mtu" and key not in settings and not value_problem(key, text.removeprefix("-")):
            settings[key] = text
        elif any(word in name for word in SETTING_NAMES) and not (raw and name.startswith("linkspeed")):
            unused.append(f"`{name}`")
    return settings, unused


def _parse(file: TopologyFile) -> Element:
    """ElementTree's own parser neither tells an element's line nor refuses entities."""
    parser, builder = expat.ParserCreate(namespace_separator=" "), TreeBuilder()
    xml = file.text.lstrip()
    blank_lines = file.text.removesuffix(xml).count("\n")

    def place() -> str:
        return f"{file.name}:{parser.CurrentLineNumber + blank_lines}"

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag.split()[-1], attributes | {_PLACE: place()})  # without its namespace

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{place()}: XML entities are never expanded. Remove the DOCTYPE, and write them out.")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        problem = f"not valid XML: {expat.ErrorString(error.code)}."
        raise InputError(f"{place()}: {problem} Check its tags, and that it is whole.") from None
    return builder.close()


def _text(element: Element) -> str:
    return " ".join((element.text or "").split())


def _required(element: Element, attribute: str) -> str:
    if attribute not in element.attrib:
        raise _error(element, f"this <{clipped(element.tag)}> has no `{attribute}`. Add it.")
    return element.attrib[attribute]


def _error(element: Element, problem: str) -> InputError:
    return InputError(f"{element.attrib[_PLACE]}: {problem}")
