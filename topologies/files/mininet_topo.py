"""A Mininet `Topo`. This is the user's own code, and it runs, as a scheme's does."""

import random
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mininet.topo import MultiGraph, Topo
from mininet.util import splitArgs

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.topologies.files.listing import Listing, some
from trainbed.topologies.files.tidying import hint

_MODULE = "trainbed_user_topology"  # not __main__, so the part of a script that starts a network is passed over
_WIRING = {"node1", "node2", "port1", "port2", "cls", "intfName1", "intfName2", "addr1", "addr2", "use_htb"}
_UNITS = {"bw": ("rate", "Mbit/s"), "delay": ("delay", "us"), "jitter": ("jitter", "us"), "loss": ("loss", "%")}

_Places = dict[object, str]  # by a node's name, and by the id of a link's options, in the order of adding


def read_mininet(file: Path, choice: str) -> Listing:
    """`choice` is what `mn --topo` takes: a name, and any arguments after commas."""
    read_text(file)  # for its messages
    if b"\0" in file.read_bytes():
        raise InputError(f"{file}: it is in UTF-16 or has NUL characters, and Python runs neither. Save it as UTF-8.")
    name, arguments, keywords = splitArgs(choice)
    places: _Places = {}
    with _recording(file, places), _importing_from(file.resolve().parent), _users_code(file):
        topo = _maker(file, name, runpy.run_path(str(file), run_name=_MODULE))(*arguments, **keywords)
    if not isinstance(topo, Topo):
        raise InputError(f"{file}: it made a {type(topo).__name__}, not a Topo. Derive from mininet.topo.Topo.")
    listing, unread = Listing(str(file)), list[str]()
    for node in topo.nodes(sort=False):
        listing.add_node(str(node), places.get(node, str(file)), is_host=not topo.isSwitch(node))
    order = {key: index for index, key in enumerate(places)}
    for *_, options in sorted(topo.iterLinks(withInfo=True), key=lambda link: order.get(id(link[2]), 0)):
        given = {key: value for key, value in options.items() if value is not None and key not in _WIRING}
        settings = {_UNITS[key][0]: _with_unit(value, _UNITS[key][1]) for key, value in given.items() if key in _UNITS}
        listing.add_cable(str(options["node1"]), str(options["node2"]), places.get(id(options), str(file)), settings)
        unread += [key for key in given if key not in _UNITS]
    if unread:
        listing.notes.append(f"These options of links are not read: {some(unread)}. Queues follow `buffer` and `ecn`.")
    return listing


def _maker(file: Path, name: str, names: dict[str, Any]) -> Callable[..., Any]:
    classes = {key: value for key, value in names.items() if isinstance(value, type) and issubclass(value, Topo)}
    own = {key: value for key, value in classes.items() if value.__module__ == _MODULE}
    topos: dict[str, Callable[..., Any]] = names.get("topos") or {}
    if name in (makers := classes | topos):
        return makers[name]
    if not name and len(only := topos or own) == 1:
        return next(iter(only.values()))
    if not topos and not own:
        raise InputError(f"{file}: it has no Topo class and no `topos`. Derive a class from mininet.topo.Topo.")
    problem = f"it has no topology called '{name}'." if name else f"it has several topologies. Write {file.name}:NAME."
    raise InputError(f"{file}: {problem} {hint(name, [*topos, *own])}")


def _with_unit(value: object, unit: str) -> str:
    """As tc reads them: a bare time is in microseconds."""
    text = str(value).strip()
    return re.sub("secs?$", "s", text) if re.fullmatch(r".*[0-9].*[a-zA-Z%]", text) else f"{text}{unit}"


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
    """With `random` seeded, so that the runs of a comparison get the same random graph."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        lines += [error.lineno] if isinstance(error, SyntaxError) and error.filename == str(file) else []
        problem = f"it raised {type(error).__name__}: {error}"
        if isinstance(error, KeyError) and frames[-1].name == Topo.isSwitch.__name__:
            problem = f"unknown node {error}, which needs adding before its links"
        if lines:
            raise InputError(f"{file}:{lines[-1]}: {problem}. Correct it there.") from None
        raise InputError(f"{file}: {problem}. Arguments follow the name, as in {file.name}:NAME,4,bw=10.") from None
    finally:
        random.setstate(state)
