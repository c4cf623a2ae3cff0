"""A Mininet `Topo`. This is the user's own code, and it runs, as a scheme's does."""

import inspect
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from mininet.link import Intf, Link, TCLink
from mininet.net import Mininet
from mininet.node import Switch
from mininet.topo import MultiGraph, Topo
from mininet.util import splitArgs

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.core.user_code import line_of, module_name, run_source
from trainbed.topologies.files.listing import DefaultMtu, Listing, clipped, few_names
from trainbed.topologies.files.mininet_links import MININET_MTU, link_notes, read_link
from trainbed.topologies.files.mininet_script import Script, cpu_limit_error, refuse_shaping
from trainbed.topologies.files.shaping import tcp_sysctls
from trainbed.topologies.files.tidying import suggest_node
from trainbed.topologies.network import LinkSettings

_MODULE = module_name("topology")
_MTU = DefaultMtu(MININET_MTU, "as in Mininet")
_LINK_POSITION, _INTF_POSITION = 4, 5  # among the arguments of Mininet(...)
_FORWARDING = re.compile(r"ip_forward(?!\W*0)|\bforwarding\s*=\s*1")
_ROUTER_NAME = re.compile(r"(?:r|router)_?[0-9]*", re.IGNORECASE)

_Places = dict[object, str]  # by a node's name, and by the id of a link's options, in the order of adding


def read_mininet(file: Path, choice: str, inherited: LinkSettings) -> Listing:
    """`choice` is what `mn --topo` takes: a name, and any arguments after commas."""
    read_text(file)  # for its messages
    if b"\0" in file.read_bytes():
        raise InputError(f"{file}: it is in UTF-16 or has NUL characters, and Python runs neither. Save it as UTF-8.")
    name, arguments, keywords = splitArgs(choice)
    places: _Places = {}
    listing = Listing(str(file), default_mtu=_MTU, may_have_spare_nodes=True)
    with _recording(file, places), _importing_from(file.resolve().parent), _users_code(file):
        names = run_source(file.read_bytes(), file, "topology")
        topo = _factory(file, name, names)(*arguments, **keywords)
        if not isinstance(topo, Topo):
            raise InputError(f"{file}: it made a {type(topo).__name__}, not a Topo. Derive from mininet.topo.Topo.")
        script = Script(file, names)
        script.refuse_later_changes()
        _add_nodes(listing, topo, places)
        _add_links(listing, topo, places, script, inherited)
        _find_routers(listing, topo, script)
    if sysctls := tcp_sysctls(" ".join(script.texts.values())):
        listing.notes.append(
            f"TCP follows the experiment's `scheme`, `cc` and `tcp`, and not the script's {few_names(sysctls)}."
        )
    return listing


def _add_nodes(listing: Listing, topo: Topo, places: _Places) -> None:
    for node in topo.nodes(sort=False):
        options, place = topo.nodeInfo(node), places.get(node, listing.source)
        if 0 < (options.get("cpu") or 0) < 1:
            raise cpu_limit_error(place)
        for text in _texts_of_class(options):
            refuse_shaping(text, place)
        is_switch = topo.isSwitch(node) or Switch in _classes(options)
        listing.add_node(str(node), place, is_host=not is_switch)


def _add_links(listing: Listing, topo: Topo, places: _Places, script: Script, inherited: LinkSettings) -> None:
    """Where the file names no class for links, they are those of `mn --link tc`."""
    link_class, intf_class = script.option("link", _LINK_POSITION), script.option("intf", _INTF_POSITION)
    order = {key: index for index, key in enumerate(places)}
    links = [options for _, _, options in topo.iterLinks(withInfo=True)]
    links.sort(key=lambda options: order.get(id(options), 0))
    for options in links:
        place = places.get(id(options), listing.source)
        has_own_interfaces = intf_class or options.get("intf")
        usual = link_class or (Link if has_own_interfaces else TCLink)
        listing.add_cable(*read_link(options, place, usual, intf_class or Intf, inherited))
    listing.notes += link_notes(links, listing.cables)
    shaped = [options for options, cable in zip(links, listing.cables, strict=True) if cable.settings]
    lack_a_class = any(options.keys().isdisjoint(("cls", "cls1", "intf")) for options in shaped)
    if lack_a_class and script.starts and not (link_class or intf_class):
        listing.notes.append(
            "The script starts Mininet without `link=TCLink`, so there its links are not shaped. Here they are."
        )


def _find_routers(listing: Listing, topo: Topo, script: Script) -> None:
    """A router is a host that turns on forwarding: in its class, or when the script has started the network."""
    script_forwards = any(map(_FORWARDING.search, script.texts.values()))
    neighbours = listing.neighbours()
    between = [node for node in topo.nodes(sort=False) if str(node) in listing.hosts and len(neighbours[str(node)]) > 1]
    routers = [str(node) for node in between if any(map(_FORWARDING.search, _texts_of_class(topo.nodeInfo(node))))]
    if not routers:
        routers = [str(node) for node in between if script_forwards or _ROUTER_NAME.fullmatch(str(node))]
    if routers:
        listing.hosts -= set(routers)
        listing.notes.append(f"These routers are switches here, with routes of the fewest hops: {few_names(routers)}.")


def _classes(options: dict[str, Any]) -> tuple[type, ...]:
    made = options.get("cls")
    made = made.func if isinstance(made, partial) else made
    return made.__mro__ if isinstance(made, type) else ()


def _texts_of_class(options: dict[str, Any]) -> list[str]:
    """Those in the methods of a node's class, which has the node's commands among them."""
    members = (member for node_class in _classes(options) for member in vars(node_class).values())
    methods = (member for member in members if inspect.isfunction(member) and member.__module__ != Switch.__module__)
    constants = (constant for method in methods for constant in method.__code__.co_consts)
    return [constant for constant in constants if isinstance(constant, str)]


def _factory(file: Path, name: str, names: dict[str, Any]) -> Callable[..., Any]:
    classes = {key: value for key, value in names.items() if isinstance(value, type) and issubclass(value, Topo)}
    own = {key: value for key, value in classes.items() if value.__module__ == _MODULE}
    topos: dict[str, Callable[..., Any]] = names.get("topos") or {}
    factories = classes | topos
    if name in factories:
        return factories[name]
    defaults = topos or own
    if not name and len(defaults) == 1:
        return next(iter(defaults.values()))
    if not defaults:
        raise InputError(f"{file}: it has no Topo class and no `topos`. Derive a class from mininet.topo.Topo.")
    problem = f"no topology called '{clipped(name)}'." if name else f"several topologies. Write {file.name}:NAME."
    raise InputError(f"{file}: it has {problem} {suggest_node(name, [*topos, *own])}")


@contextmanager
def _recording(file: Path, places: _Places) -> Iterator[None]:
    """A Topo keeps neither the order of its links nor the lines that made them."""
    add_node, add_edge = MultiGraph.add_node, MultiGraph.add_edge

    def place() -> str:
        lines = (line for frame, line in traceback.walk_stack(None) if frame.f_code.co_filename == str(file))
        return next((f"{file}:{line}" for line in lines), str(file))

    def node(graph: Any, name: str, /, *rest: Any, **options: Any) -> Any:
        places[name] = place()
        return add_node(graph, name, *rest, **options)

    def edge(graph: Any, a: str, b: str, /, *rest: Any, **options: Any) -> Any:
        key = add_edge(graph, a, b, *rest, **options)
        places[id(graph[a][b][key])] = place()
        return key

    with patch.multiple(MultiGraph, add_node=node, add_edge=edge):
        yield


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Its modules are forgotten afterwards, as another topology's folder may have its own of the same name."""
    known = set(sys.modules)
    try:
        with patch.object(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            if top not in known and ((folder / top).is_dir() or (folder / f"{top}.py").exists()):
                del sys.modules[name]


@contextmanager
def _users_code(file: Path) -> Iterator[None]:
    """With no command line, and with `random` seeded, so that the runs of a comparison get the same random graph."""

    def start_network(*_: object, **__: object) -> NoReturn:
        remedy = "Describe the network in a Topo, and start it under `if __name__ == '__main__':`."
        raise InputError(f"{file}: it starts Mininet as soon as it is read. {remedy}")

    state = random.getstate()
    random.seed(0)
    try:
        with patch.object(sys, "argv", [str(file)]), patch.object(Mininet, "__init__", start_network):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = line_of(error, file)
        problem = f"it raised {type(error).__name__}: {clipped(error)}"
        if isinstance(error, SystemExit) and any("argparse" in frame.filename for frame in frames):
            problem = "it needs command-line arguments, and gets none. Each needs a default"
        if isinstance(error, KeyError) and frames[-1].name == Topo.isSwitch.__name__:
            problem = f"unknown node {clipped(error)}, which needs adding before its links"
        if line:
            raise InputError(f"{file}:{line}: {problem}. Correct it there.") from None
        raise InputError(f"{file}: {problem}. Arguments follow the name, as in {file.name}:NAME,4,bw=10.") from None
    finally:
        random.setstate(state)
