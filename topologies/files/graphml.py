"""GraphML as the Internet Topology Zoo writes it: routers with coordinates, and links with speeds."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from xml.parsers import expat

from trainbed.core.errors import InputError
from trainbed.topologies.files.listing import Listing, counted, some

_EARTH_RADIUS_KM = 6371
_MICROSECONDS_A_KM = 5  # light in fibre
_MAX_DEPTH = 30
_CARRIERS = {"t1": 1_544_000, "ds1": 1_544_000, "e1": 2_048_000, "e3": 34_368_000, "t3": 44_736_000, "ds3": 44_736_000}
_MULTIPLES = {"oc": 51_840_000, "stm": 155_520_000, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
# One figure among plain words. A range, a bound or a product, such as '<10 Gbps' or '2x10G', is no speed.
_SPEED = re.compile(
    r"(?:[a-z]+ )*(?:(oc|stm)[- ]?([0-9]{1,4})c?|((?:t|e|ds)-?[13])|"
    r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([kmgt])(?:bps|b/s|bits?(?:/s)?|b?e|ige)?)(?: [a-z]+)*"
)
_VAGUE = re.compile(r"\b(to|than|under|over|below|above|or|x|multiple|dual)\b")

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
            raise InputError(f"{self.place}: this <{self.tag}> has no `{attribute}`. Add it.")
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


def add_hosts(listing: Listing) -> None:
    """The host takes the node's name, as that is the one that jobs will want."""
    nodes, cables = listing.places, listing.cables
    listing.places, listing.cables = {}, []
    for node, place in nodes.items():
        listing.add_node(node, place, is_host=True)
        listing.add_node(f"{node} router", place)
        listing.add_cable(node, f"{node} router", place, {})
    for a, b, place, settings in cables:
        listing.add_cable(f"{a} router", f"{b} router", place, settings)
    listing.notes.append("Each node of the graph is a switch, with one host added.")


def fibre_delay(a: Position, b: Position) -> int:
    """Microseconds along the great circle."""
    north_a, east_a, north_b, east_b = map(math.radians, (*a, *b))
    across = math.cos(north_a) * math.cos(north_b) * math.sin((east_b - east_a) / 2) ** 2
    angle = 2 * math.asin(min(1, math.sqrt(math.sin((north_b - north_a) / 2) ** 2 + across)))
    return round(angle * _EARTH_RADIUS_KM * _MICROSECONDS_A_KM)


def labelled_rate(label: str) -> int | None:
    label = " ".join(label.lower().split())
    if not (match := _SPEED.fullmatch(label)) or _VAGUE.search(label):
        return None
    if match[3]:
        return _CARRIERS[match[3].replace("-", "")]
    return round(float(match[2] or match[4]) * _MULTIPLES[match[1] or match[5]])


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
                raise InputError(f"{data.place}: no <key> for a {element.tag} has the id '{key}'. Declare it.")
            if self._names[key] and found.setdefault(self._names[key], data) is not data:
                raise InputError(f"{data.place}: this {element.tag} has `{self._names[key]}` twice. Keep one.")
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
            raise InputError(f"{element.place}: two nodes have the id '{identity}'. Change one.")
        north, east = _degrees(own, "latitude", 90), _degrees(own, "longitude", 180)
        name = label if uses[label.lower()] == 1 else f"{label}#{identity}"
        listing.add_node(name, element.place)
        nodes[identity] = name, None if north is None or east is None else (north, east)
    if repeated := [label for label in labels if uses[label.lower()] > 1]:
        listing.notes.append(f"Labels that repeat have '#' and the node's id added: {some(repeated)}.")
    if unplaced := [name for name, position in nodes.values() if position is None]:
        listing.notes.append(
            f"These nodes have no coordinates, so their links have no delay of their own: {some(unplaced)}."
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
    raise InputError(f"{place}: '{text}' is not a {key}. Use degrees from -{most} to {most}, or remove it.")


def _add_edges(
    listing: Listing, elements: list[_Element], values: _Values, nodes: dict[str, tuple[str, Position | None]]
) -> None:
    labelled, unread = [], []
    for element in elements:
        ends = element.needs("source"), element.needs("target")
        for end in (end for end in ends if end not in nodes):
            raise InputError(f"{element.place}: unknown node '{end}'. Add a <node> with that id, or correct it.")
        (a, here), (b, there) = nodes[ends[0]], nodes[ends[1]]
        own, settings = values.of(element), {}
        label = own.get("linklabel", ("",))[0]
        if "linkspeedraw" in own:
            settings["rate"] = f"{own['linkspeedraw'][0]}bit/s"
        elif rate := labelled_rate(label):
            settings["rate"] = f"{rate}bit/s"
            labelled.append(label)
        elif label:
            unread.append(repr(label))
        if here and there and (delay := fibre_delay(here, there)):
            settings["delay"] = f"{delay}us"
        listing.add_cable(a, b, element.place, settings)
    if placed := sum("delay" in cable.settings for cable in listing.cables):
        listing.notes.append(
            f"The delay of {counted(placed, 'link')} is the great-circle distance at {_MICROSECONDS_A_KM}us a km. Real "
            "fibre takes longer routes."
        )
    if labelled:
        listing.notes.append(f"The rate of {counted(len(labelled), 'link')} is read from the label: {some(labelled)}.")
    if unread:
        listing.notes.append(f"These labels of links give no single speed: {some(unread)}.")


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
