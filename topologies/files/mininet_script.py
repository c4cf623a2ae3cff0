"""The part of a Mininet script that starts the network. It is never run, so what it would set is read from its text."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import mininet.link
import mininet.util
from mininet.link import Intf, Link

from trainbed.core.errors import InputError
from trainbed.topologies.files.listing import clipped
from trainbed.topologies.files.mininet_links import SHAPING_OPTIONS

_SHAPING_TEXT = re.compile(
    r"\btc\b.*\b(?:qdisc|class|filter)\W+(?:add|change|replace)\b|\b(?:ifconfig|ip\s+l\w*)\b.*\b(?:mtu|txqueuelen)\b"
)
_RUNNERS = ("cmd", "cmdPrint", "sendCmd", "popen", "pexec", "ifconfig", "Popen", "run", "call")
_MOST_STEPS = 5  # from a name to the expression that it stands for
_MOVE = "Give the setting to `addLink` in the Topo, or move the Topo to a file of its own"


class Script:
    def __init__(self, file: Path, names: dict[str, Any]) -> None:
        """`names` are those that running the file has defined."""
        self._file, self._names = file, names
        self._nodes = list(self._walk(ast.parse(file.read_bytes())))
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        self.starts = [call for call in self._calls if _called(call).startswith("Mininet")]
        self.texts = {node: _command_text(node) for node in self._nodes if isinstance(node, ast.expr)}

    def option(self, key: str, position: int) -> Any:
        """What it passes to `Mininet(...)` as `link` or `intf`, or None."""
        given = []
        for call in self.starts:
            given += [word.value for word in call.keywords if word.arg == key] or call.args[position : position + 1]
        if len({ast.dump(expression) for expression in given}) > 1:
            problem = f"the file starts Mininet with several kinds of `{key}`."
            raise InputError(f"{self._place(given[-1])}: {problem} Keep one, or give the Topo's links their `cls`.")
        if not given:
            return None
        try:
            return self._value(given[0], _MOST_STEPS)
        except (NameError, AttributeError, TypeError):
            problem = f"what `{key}={clipped(ast.unparse(given[0]))}` stands for is only known once the script runs."
            raise InputError(f"{self._place(given[0])}: {problem} {_MOVE}.") from None

    def refuse_later_changes(self) -> None:
        """Those that the script would make to the network that its Topo describes."""
        for node, text in self.texts.items():
            refuse_shaping(text, self._place(node))
        for call in self._calls:
            keys = {keyword.arg for keyword in call.keywords}
            if _called(call) == "config" and not keys.isdisjoint(SHAPING_OPTIONS):
                raise InputError(f"{self._place(call)}: this changes a link once it runs. {_MOVE}.")
            if _called(call) == "addLink" and self._is_network(call.func):
                raise InputError(f"{self._place(call)}: this adds a link that the Topo lacks. Add it in the Topo.")
            if _called(call) == "setCPUFrac" or (_called(call) in ("partial", "custom") and "cpu" in keys):
                raise cpu_limit_error(self._place(call))

    def _place(self, node: ast.expr) -> str:
        return f"{self._file}:{node.lineno}"

    def _walk(self, node: ast.AST) -> Iterator[ast.AST]:
        """Without docstrings, and without classes of links, whose commands are recorded as they run."""
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return
        made = self._names.get(node.name) if isinstance(node, ast.ClassDef) else None
        if isinstance(made, type) and issubclass(made, Link | Intf):
            return
        yield node
        for child in ast.iter_child_nodes(node):
            yield from self._walk(child)

    def _assigned(self, name: str) -> list[ast.expr]:
        assignments = (node for node in self._nodes if isinstance(node, ast.Assign))
        return [node.value for node in assignments if name in map(ast.unparse, node.targets)]

    def _is_network(self, method: ast.expr) -> bool:
        return isinstance(method, ast.Attribute) and any(
            value in self.starts for value in self._assigned(ast.unparse(method.value))
        )

    def _value(self, expression: ast.expr, steps: int) -> Any:
        """A name is the file's own, or is assigned once in a function, or is one that a function imports."""
        if _has_other_calls(expression):
            raise NameError
        scope = {"partial": partial, "custom": mininet.util.custom, **vars(mininet.link), **self._names}
        for name in {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)} - self._names.keys():
            values = self._assigned(name)
            if len(values) == 1 and steps:
                scope[name] = self._value(values[0], steps - 1)
        return eval(compile(ast.Expression(expression), self._file, "eval"), scope)


def refuse_shaping(text: str, place: str) -> None:
    if _SHAPING_TEXT.search(text):
        raise InputError(f"{place}: `{clipped(text)}` changes a link once the network runs. {_MOVE}.")


def cpu_limit_error(place: str) -> InputError:
    return InputError(
        f"{place}: a host is held to part of a core, and its own processing is not modelled. Remove `cpu`."
    )


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _command_text(node: ast.expr) -> str:
    """Of a string, or of an expression that may join strings into a command."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    is_runner = isinstance(node, ast.Call) and _called(node) in _RUNNERS
    return ast.unparse(node) if is_runner or isinstance(node, ast.JoinedStr | ast.BinOp) else ""


def _has_other_calls(expression: ast.expr) -> bool:
    """Than those that only give a class its defaults. Any other could do what the user meant for a real run."""
    calls = (node for node in ast.walk(expression) if isinstance(node, ast.Call))
    return any(_called(call) not in ("partial", "custom", "dict") for call in calls)
