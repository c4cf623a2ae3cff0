"""SimAI's topology files. A node keeps its number: GPU 3 is h3, and switch 16 is s16."""

import re
from decimal import Decimal, InvalidOperation
from itertools import takewhile

from trainbed.core.errors import InputError
from trainbed.core.user_tables import MOST_TITLE_ROWS
from trainbed.topologies.files.listing import Listing

_HEADER = re.compile(r"(?:[0-9]{1,9}\s+){4}[0-9]{1,9}(?:\s+\S+)?")
_LINK = re.compile(r"([0-9]{1,9})\s+([0-9]{1,9})\s+(\S+(?:\s+[^\W\d]\S*)??)\s+(\S+(?:\s+[^\W\d]\S*)?)\s+(\S+)")


def is_simai(text: str) -> bool:
    return any(_HEADER.fullmatch(line) for _, line in _lines("", text)[:1])


def read_simai(name: str, text: str) -> Listing:
    (top, header), *rest = _lines(name, text)
    nodes, _, nvswitches, others, links = map(int, header.split()[:5])
    switches = _switches(*rest.pop(0), nvswitches + others, nodes) if rest and nvswitches + others else set()
    if len(rest) != links:
        raise InputError(f"{top}: it announces {links} links, and {len(rest)} follow. Correct the count, or the list.")
    listing = Listing(name)

    def node(number: int) -> str:
        return f"{'s' if number in switches else 'h'}{number}"

    for number in range(nodes):
        listing.add_node(node(number), top, is_host=number not in switches)
    for place, line in rest:
        if not (match := _LINK.fullmatch(line)):
            raise InputError(f"{place}: '{line[:80]}' is not a link. Write it as in '0 16 200Gbps 0.001ms 0'.")
        if (highest := max(ends := (int(match[1]), int(match[2])))) >= nodes:
            raise InputError(f"{place}: unknown node {highest}. Use 0 to {nodes - 1}, or raise the count at {top}.")
        settings = {"rate": match[3], "delay": match[4]} | _loss(match[5], place)
        listing.add_cable(node(ends[0]), node(ends[1]), place, settings)
    if nvswitches:
        listing.notes.append("Each GPU is a host, and each NVSwitch an Ethernet switch that carries TCP at its rate.")
    return listing


def _lines(name: str, text: str) -> list[tuple[str, str]]:
    lines = enumerate((line.partition("#")[0].strip() for line in text.split("\n")), start=1)
    found = [(f"{name}:{number}", line) for number, line in lines if line]
    # A title begins with a word, which no line of the format does.
    titles = takewhile(lambda entry: entry[1][0].isalpha(), found[:MOST_TITLE_ROWS])
    return found[len(list(titles)) :]


def _switches(place: str, line: str, count: int, nodes: int) -> set[int]:
    words = line.split()
    found = {int(word) for word in words if re.fullmatch("[0-9]{1,9}", word) and int(word) < nodes}
    if not len(found) == len(words) == count:
        problem = f"the first line announces {count} switches, so this one needs {count} different numbers"
        raise InputError(f"{place}: {problem} below {nodes}. Correct one of the two lines.")
    return found


def _loss(error_rate: str, place: str) -> dict[str, str]:
    """Zero is the format's way to say nothing, and leaves the experiment's `loss` in force."""
    try:
        if 0 <= (share := Decimal(error_rate.replace(",", "."))) < 1:
            return {"loss": f"{float(share * 100):.12f}%"} if share else {}
    except InvalidOperation:
        pass
    raise InputError(f"{place}: '{error_rate}' is not an error rate. Use a share of packets from 0 to below 1.")
