"""GraphML as the Internet Topology Zoo writes it: routers with coordinates, and links with speeds."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from xml.parsers import expat

from trainbed.core.errors import InputError
from trainbed.core.units import MICROSECOND, format_time, parse_rate
from trainbed.core.wording import counted
from trainbed.topologies.files.link_settings import SETTING_NAMES, value_problem
from trainbed.topologies.files.listing import Listing, brief, some
from trainbed.topologies.network import LinkSettings

_EARTH_RADIUS_KM = 6371
_MICROSECONDS_A_KM = 5  # light in fibre
_MAX_DEPTH = 30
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


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    place: str
    text: list[str] = field(default_factory=list)
    children: list["_Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["_Element"]:
        return [child for child in self.children if child.tag == tag]

    def needs(self, attribute: str) -> str:
        if attribute not in self.attributes:
            raise InputError(f"{self.place}: this <{brief(self.tag)}> has no `{attribute}`. Add it.")
        return self.attributes[attribute]


def read_graphml(name: str, text: str) -> Listing:
    """Its nodes have no hosts yet: see `add_hosts`."""
    root = _parse(name, text)
    graphs = root.all("graph")
    if root.tag != "graphml" or len(graphs) != 1:
        raise InputError(f"{root.place}: it is not GraphML with one <graph>. Save one network as GraphML.")
    listing, graph, keys = Listing(name), graphs[0], root.all("key")
    for nested in (*graph.all("hyperedge"), *(inner for node in graph.all("node") for inner in node.all("graph"))):
        raise InputError(f"{nested.place}: a <{nested.tag}> cannot be read here. Use plain nodes and edges.")
    nodes = _add_nodes(listing, graph.all("node"), _Values(keys, "node"))
    _add_edges(listing, graph.all("edge"), _Values(keys, "edge"), nodes)
    if graph.attributes.get("edgedefault") == "directed":
        listing.fold_directions()
    return listing


def add_hosts(listing: Listing, link: LinkSettings) -> None:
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
    if len(label) > _LONGEST_LABEL or not (match := _LABEL.fullmatch(label := " ".join(label.split()))):
        return None
    if optical := _OPTICAL.fullmatch(match[1].lower()):
        return int(optical[2]) * _MULTIPLES[optical[1]]
    if carrier := _CARRIERS.get(match[1].lower().replace("-", "")):
        return carrier
    figure = re.sub(r"(?i)(?<=g)(b?e|ige)$", "", match[1])  # 10GbE
    if re.search(r"(?i)[\d ][km]$", figure) and (figure != label or figure[-1] == "m"):  # it may be a length
        return None
    return None if value_problem("rate", figure) else parse_rate(figure)


class _Values:
    """Keys' ids differ from file to file, so values go by `attr.name`, in lower case."""

    def __init__(self, keys: list[_Element], tag: str) -> None:
        own = [key for key in keys if key.attributes.get("for", "all") in (tag, "all")]
        self._names = {key.needs("id"): key.attributes.get("attr.name", "").lower() for key in own}
        self._defaults = {self._names[key.needs("id")]: value for key in own for value in key.all("default")}

    def of(self, element: _Element) -> dict[str, tuple[str, str]]:
        """Each value that is not empty, with its place."""
        found: dict[str, _Element] = {}
        for data in element.all("data"):
            if (key := data.needs("key")) not in self._names:
                raise InputError(f"{data.place}: no <key> for a {element.tag} has the id '{brief(key)}'. Declare it.")
            if self._names[key] and found.setdefault(self._names[key], data) is not data:
                raise InputError(f"{data.place}: this {element.tag} has `{brief(self._names[key])}` twice. Keep one.")
        texts = (
            (key, " ".join("".join(data.text).split()), data.place) for key, data in (self._defaults | found).items()
        )
        return {key: (text, place) for key, text, place in texts if text}


def _add_nodes(listing: Listing, elements: list[_Element], values: _Values) -> dict[str, tuple[str, Position | None]]:
    """Returns each one's name and position, by its id."""
    data = [values.of(element) for element in elements]
    labels = [own.get("label", (element.needs("id"),))[0] for element, own in zip(elements, data, strict=True)]
    uses, nodes = Counter(map(str.lower, labels)), dict[str, tuple[str, Position | None]]()
    for element, own, label in zip(elements, data, labels, strict=True):
        if (identity := element.needs("id")) in nodes:
            raise InputError(f"{element.place}: two nodes have the id '{brief(identity)}'. Change one.")
        north, east = _degrees(own, "latitude", 90), _degrees(own, "longitude", 180)
        name = label if uses[label.lower()] == 1 else f"{label}#{identity}"
        listing.add_node(name, element.place)
        nodes[identity] = name, None if north is None or east is None else (north, east)
    if repeated := [label for label in labels if uses[label.lower()] > 1]:
        listing.notes.append(f"Labels that repeat have '#' and the node's id added: {some(repeated)}.")
    if unplaced := [name for name, position in nodes.values() if position is None]:
        listing.notes.append(
            f"These nodes have no coordinates, so their links have no delay from distance: {some(unplaced)}."
        )
    return nodes


def _degrees(values: dict[str, tuple[str, str]], key: str, most: int) -> float | None:
    if key not in values:
        return None
    text, place = values[key]
    try:
        if abs(degrees := float(text.replace(",", "."))) <= most:
            return degrees
    except ValueError:
        pass
    raise InputError(f"{place}: '{brief(text)}' is not a {key}. Use degrees from -{most} to {most}, or remove it.")


def _add_edges(
    listing: Listing, elements: list[_Element], values: _Values, nodes: dict[str, tuple[str, Position | None]]
) -> None:
    labelled, unread, unused, placed = [], [], list[str](), 0
    for element in elements:
        ends = element.needs("source"), element.needs("target")
        for end in (end for end in ends if end not in nodes):
            raise InputError(f"{element.place}: unknown node '{brief(end)}'. Add a <node> with that id, or correct it.")
        (a, here), (b, there) = nodes[ends[0]], nodes[ends[1]]
        own = {name: text for name, (text, _) in values.of(element).items()}
        settings, others = _stated_settings(own)
        unused += others
        if "rate" not in settings and (label := own.get("linklabel")):
            if rate := labelled_rate(label):
                settings["rate"] = f"{rate}bit/s"
                labelled.append(label)
            else:
                unread.append(repr(label))
        if "delay" not in settings and here and there and (delay := fibre_delay(here, there)):
            settings["delay"] = f"{delay}us"
            placed += 1
        listing.add_cable(a, b, element.place, settings)
    if placed:
        listing.notes.append(
            f"The delay of {counted(placed, 'link')} is the great-circle distance at {_MICROSECONDS_A_KM}us a km. Real "
            "fibre takes longer routes."
        )
    if labelled:
        listing.notes.append(f"The rate of {counted(len(labelled), 'link')} is read from the label: {some(labelled)}.")
    if unread:
        listing.notes.append(f"These labels of links give no single speed: {some(unread)}.")
    if unused:
        listing.notes.append(
            f"These attributes of links are not read: {some(unused)}. A link takes one `rate` and one `delay`, each "
            "with a clear unit in its value, as in '5ms'."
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


def _parse(name: str, text: str) -> _Element:
    """With expat itself, as it knows each element's line."""
    parser = expat.ParserCreate(namespace_separator=" ")
    stack = [_Element("", {}, name)]
    start = len(text) - len(text.lstrip())
    skipped = text.count("\n", 0, start)

    def place() -> str:
        return f"{name}:{parser.CurrentLineNumber + skipped}"

    def begin(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > _MAX_DEPTH:
            raise InputError(f"{place()}: it is nested over {_MAX_DEPTH} levels deep. Is it the right file?")
        stack[-1].children.append(element := _Element(tag.rpartition(" ")[2], attributes, place()))
        stack.append(element)

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{place()}: XML entities are never expanded. Remove the DOCTYPE, and write them out.")

    parser.StartElementHandler = begin
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda data: stack[-1].text.append(data)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text[start:], True)
    except expat.ExpatError as error:
        problem = f"not valid XML: {expat.ErrorString(error.code)}."
        raise InputError(f"{name}:{error.lineno + skipped}: {problem} Check its tags, and that it is whole.") from None
    return stack[0].children[0]
